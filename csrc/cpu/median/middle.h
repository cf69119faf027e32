// The middle one of an odd number of vectors, lane by lane, and the tap that holds it.
#pragma once

#include <limits>

#include "cpu/coverage.h"
#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"
#include "reductions/median_network.h"

namespace torchpool::cpu {

template <class V>
INLINE V nan_where(BitsOf<V> mask, V v) {
  if constexpr (std::is_integral_v<LaneOf<V>>) return v;
  return Isa::select(mask, splat<V>(std::numeric_limits<LaneOf<V>>::quiet_NaN()), v);
}

// The tap of the last NaN in the lanes that have one, and `tap` in the others.
template <class Bits, class ValueAt>
INLINE Bits prefer_nan(Bits tap, int count, const ValueAt& value_at) {
#pragma GCC unroll 1
  for (int t = 0; t < count; ++t) {
    tap = Isa::select(value_at(t) != value_at(t), splat<Bits>(t), tap);
  }
  return tap;
}

// For `length` adjacent windows, which fill a vector at least. Tap t of the first is at sources[t].
// `taps` may be null.
template <class Lane, int kCount>
void middles_by_network(const Lane* const* sources, int64_t length, Lane* medians, uint8_t* taps) {
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  note_variant([] {});
  const Lane* from[kCount];  // A copy, which no store can alias.
  std::copy_n(sources, kCount, from);
  for_each_vector<kLanesOf<V>>(length, [&](int64_t x, int) INLINED {
    const auto value_at = [&](int t) INLINED { return load<V>(from[t] + x); };
    prefetch_ahead_of(from[kCount - 1] + x), prefetch_ahead_of(medians + x);
    V values[kCount];
    unroll<kCount>([&](int t) INLINED { values[t] = value_at(t); });
    Bits has_nan = Isa::either_is_nan(values[0], values[0]);
    unroll<kCount / 2>([&](int t) INLINED {
      has_nan |= Isa::either_is_nan(values[2 * t + 1], values[2 * t + 2]);
    });
    const V median = median_by_network<Isa>(values);
    store(medians + x, nan_where(has_nan, median));
    if (taps == nullptr) return;
    // The first tap that holds the median is the number of taps before it.
    Bits tap{}, is_missing = ~Bits{};
    unroll<kCount - 1>([&](int t) INLINED {
      is_missing &= ~(Bits)(value_at(t) == median);
      tap -= is_missing;
    });
    store(taps + x, Isa::is_zero(has_nan) ? tap : prefer_nan(tap, kCount, value_at));
  });
}

template <class Lane>
struct Network {
  int count;
  void (*run)(const Lane* const*, int64_t, Lane*, uint8_t*);

  // The smallest that has room. Without one, `run` is null.
  static Network holding(int taps) {
    if constexpr (Isa::kIsTuned) {
      for (const Network network :
           {of<3>(), of<5>(), of<7>(), of<9>(), of<15>(), of<25>(), of<27>()}) {
        if (taps <= network.count) return network;
      }
    }
    return {taps | 1, nullptr};
  }

 private:
  template <int kCount>
  static Network of() {
    return {kCount, middles_by_network<Lane, kCount>};
  }
};

// Floats as integers in the same order, and back.
template <class V>
INLINE auto in_order(V v) {
  using Signed = SignedOf<V>;
  return (Signed)v ^ (Signed)((BitsOf<V>)((Signed)v < 0) >> 1);
}

// Settles the median of elements of type T one bit at a time, by counting the values below each
// candidate. The cost is linear in `count`, which the lanes must hold. `room` has space for as
// many.
template <class T, class V>
V middle_by_bisection(const V* values, int count, void* room) {
  constexpr bool kIsFloat = std::is_floating_point_v<LaneOf<V>>;
  using Keys = std::conditional_t<kIsFloat, SignedOf<V>, V>;
  using Key = std::conditional_t<kIsFloat, LaneOf<Keys>, T>;
  using Bits = BitsOf<V>;
  note_variant([] {});
  const Keys* keys = reinterpret_cast<const Keys*>(values);
  Bits has_nan{};
  if constexpr (kIsFloat) {
    for (int t = 0; t < count; ++t) {
      static_cast<Keys*>(room)[t] = in_order(values[t]);
      has_nan |= (Bits)(values[t] != values[t]);
    }
    keys = static_cast<Keys*>(room);
  }
  Keys median = splat<Keys>(std::numeric_limits<Key>::lowest());
  for (int bit = 8 * sizeof(Key) - 1; bit >= 0; --bit) {
    const Keys candidate = (Keys)((Bits)median + splat<Bits>(uint64_t{1} << bit));
    Bits below = -(Bits)(keys[0] < candidate);
    for (int t = 1; t < count; t += 2) {
      below -= (Bits)(keys[t] < candidate) + (Bits)(keys[t + 1] < candidate);
    }
    median = Isa::select(below > splat<Bits>(count / 2), median, candidate);
  }
  if constexpr (kIsFloat) median = in_order(median);
  return nan_where(has_nan, (V)median);
}

}  // namespace torchpool::cpu
