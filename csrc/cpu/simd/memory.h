// Between the elements of tensors and the lanes of vectors, which may be wider.
#pragma once

#include "cpu/simd/simd.h"

namespace torchpool::cpu {

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
constexpr bool kIs16BitFloat = std::is_enum_v<T>;

// The type that arithmetic on T is done in.
template <class T>
using Math = std::conditional_t<kIs16BitFloat<T>, float, T>;

// An element of type T for each lane of V.
template <class T, class V>
using Elements = Vec<std::conditional_t<kIs16BitFloat<T>, uint16_t, T>, kLanesOf<V>>;

template <class F>
void with_float_type(DType dtype, const F& f) {
  with_float_type_of<Half, BFloat16>(dtype, f);
}

template <class V, class T>
INLINE V widen(Elements<T, V> v) {
  if constexpr (!kIs16BitFloat<T>) {
    return Isa::convert<V>(v);
  } else if constexpr (kLanesOf<V> < kLanesOf<Floats>) {
    return Isa::convert<V>(half_of(widen<Floats, T>(Isa::concatenate<HalfWords>(v, v)), 0));
  } else if constexpr (std::is_same_v<T, Half>) {
    return Isa::from_half(v);
  } else {
    return (V)Isa::to_high_halves(v);
  }
}

// To nearest even, in the high half of each lane. A NaN here came from a bfloat16 or is the default
// one. Its low bits are clear, so it survives.
INLINE Words round_to_bfloat16(Floats v) {
  return (Words)v + constant<Words>(0x7fff) + ((Words)v >> 16 & constant<Words>(1));
}

// Floats are rounded to nearest even, and integers wrap.
template <class T, class V>
INLINE Elements<T, V> narrow(V v) {
  if constexpr (!kIs16BitFloat<T>) {
    return Isa::convert<Elements<T, V>>(v);
  } else if constexpr (!std::is_same_v<V, Floats>) {
    const auto floats = narrow<float>(v);
    return half_of(narrow<T>(Isa::concatenate<Floats>(floats, floats)), 0);
  } else if constexpr (std::is_same_v<T, Half>) {
    return Isa::to_half(v);
  } else {
    return Isa::high_halves(round_to_bfloat16(v));
  }
}

template <class V>
INLINE V load_raw(const void* p) {
  V v;
  std::memcpy(&v, p, sizeof(v));
  return v;
}

template <class V, class T>
INLINE V load(const T* p) {
  return widen<V, T>(load_raw<Elements<T, V>>(p));
}

// Copies between kLeast and 2 * kMost bytes with two overlapping moves.
template <size_t kMost, size_t kLeast>
INLINE void copy_short(void* to, const void* from, size_t bytes) {
  if constexpr (kMost > kLeast) {
    if (bytes < kMost) return copy_short<kMost / 2, kLeast>(to, from, bytes);
  }
  std::memcpy(to, from, kMost);
  std::memcpy(static_cast<char*>(to) + bytes - kMost,
              static_cast<const char*>(from) + bytes - kMost, kMost);
}

template <class T, class V>
INLINE void store(T* p, V v) {
  const auto elements = narrow<T>(v);
  std::memcpy(p, &elements, sizeof(elements));
}

// Stores the first `count` lanes, which is at least one.
template <class T, class V>
INLINE void store(T* p, V v, int count) {
  if (__builtin_expect(count >= kLanesOf<V>, true)) return store(p, v);
  const auto elements = narrow<T>(v);
  copy_short<sizeof(elements) / 2, sizeof(T)>(p, &elements, count * sizeof(T));
}

// A reduction reads its tensors through a *loader* and writes them through a *storer*, so that
// each engine can choose how. `at` is the offset of the first element.

struct Adjacent {
  template <class V, class T>
  INLINE V get(const T* data, int64_t at) const {
    return load<V>(data + at);
  }
  template <class T, class V>
  INLINE void put(T* data, int64_t at, V v, int first_lane = 0) const {
    store(data + at + first_lane, v);
  }
};

// Every `stride`-th element. Lanes that would come from element `end` on are 0.
struct Bounded {
  int64_t end, stride = 1;

  template <class V, class T>
  INLINE V get(const T* data, int64_t at) const {
    if (__builtin_expect(stride == 1 && at + kLanesOf<V> <= end, true)) return load<V>(data + at);
    return widen<V, T>(gather<Elements<T, V>>(data, at, end, stride));
  }

 private:
  template <class V>
  static NOINLINE V gather(const void* data, int64_t at, int64_t end, int64_t stride) {
    const auto* const elements = static_cast<const LaneOf<V>*>(data);
    return generate<V>([&](int i) INLINED {
      return at + i * stride < end ? load_raw<LaneOf<V>>(elements + at + i * stride) : 0;
    });
  }
};

// The first `count` lanes. A vector of wide elements comes in parts, each from its `first_lane`.
struct Partial {
  int count;

  template <class T, class V>
  INLINE void put(T* data, int64_t at, V v, int first_lane = 0) const {
    if (first_lane == 0 || count > first_lane) store(data + at + first_lane, v, count - first_lane);
  }
};

// Whole vectors, past the caches if `streams`. That spares reading their lines first.
struct MaybeStreamed {
  bool streams;

  template <class T, class V>
  INLINE void put(T* data, int64_t at, V v, int first_lane = 0) const {
    T* const p = data + at + first_lane;
    const auto elements = narrow<T>(v);
    // Byte taps fill too little of a line.
    constexpr bool kPays = Isa::kCanStream && (sizeof(T) > 1 || sizeof(LaneOf<V>) == 1);
    kPays&& streams ? Isa::stream(p, elements) : Portable::stream(p, elements);
  }
};

// Signed lanes as int64 indices.
template <class Storer, class V>
INLINE void put_indices(const Storer& storer, int64_t* data, int64_t at, V v, int first_lane = 0) {
  if constexpr (kLanesOf<V> == kLanesOf<Vec<int64_t>>) {
    storer.put(data, at, Isa::convert<Vec<int64_t>>(v), first_lane);
  } else {
    put_indices(storer, data, at, half_of(v, 0), first_lane);
    put_indices(storer, data, at, half_of(v, 1), first_lane + kLanesOf<V> / 2);
  }
}

}  // namespace torchpool::cpu
