// The reductions behind max and min pooling.
#pragma once

#include "cpu/reductions.h"

namespace torchpool::cpu {

// A bijection from elements to keys under which the wanted extremum is the largest key.
struct Order {
  uint64_t flip = 0;
  // 16-bit floats are compared as integers, which doubles the lanes. A negative one has its
  // `magnitude` bits inverted, and subtracting `nan_codes` wraps the negative NaNs to the top.
  uint16_t magnitude = 0;
  uint16_t nan_codes = 0;
};

// For elements that are loaded as floating-point numbers.
template <class T>
Order float_order(Extremum extremum) {
  return {extremum == Extremum::Min ? uint64_t{1} << (8 * sizeof(Math<T>) - 1) : 0};
}

// For elements that are loaded as integers: signed ones, but unsigned if they are bytes.
inline Order integer_order(DType dtype, Extremum extremum) {
  const uint64_t flip = extremum == Extremum::Min ? ~uint64_t{0} : 0;
  if (dtype == DType::Float16) return {flip, 0x7fff, 0x3ff};
  if (dtype == DType::BFloat16) return {flip, 0x7fff, 0x7f};
  if (dtype == DType::Bool) return {flip & 1};
  return {dtype == DType::Int8 ? flip ^ 0x80 : flip};
}

template <class T, template <class> class StateOf = Value>
struct Max : Reduction<T, StateOf> {
  using Lane = Math<T>;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using State = StateOf<V>;

  static constexpr int kReadCost = Max::Reduction::kReadCost + (sizeof(Lane) == 2 ? 2 : 1);

  explicit Max(Order order)
      : flip(splat<Bits>(order.flip)),
        magnitude(splat<Bits>(order.magnitude)),
        nan_codes(splat<Bits>(order.nan_codes)) {}

  TORCHPOOL_INLINE V encode(V v) const {
    if constexpr (sizeof(Lane) == 2) return (V)(((Bits)fold_sign(v) ^ flip) - nan_codes);
    return (V)((Bits)v ^ flip);
  }
  TORCHPOOL_INLINE V decode(V v) const {
    if constexpr (sizeof(Lane) == 2) return fold_sign((V)(((Bits)v + nan_codes) ^ flip));
    return encode(v);
  }

  static TORCHPOOL_INLINE State empty() {
    return Max::term({splat<V>(lowest<Lane>()), Bits{}}, splat<Bits>(kEmptyTap<LaneOf<Bits>>));
  }
  static TORCHPOOL_INLINE V or_padding(Bits is_real, V v) {
    return select(is_real, v, empty().value);
  }

  static TORCHPOOL_INLINE State merge(State a, State b) {
    if constexpr (Max::kKeepsTaps) {
      return pick((b.value > a.value) | (b.value != b.value), b, a);
    } else if constexpr (std::is_floating_point_v<Lane>) {
      return {(V)((Bits)larger(a.value, b.value) | (Bits)(b.value != b.value))};
    } else {
      return {larger(a.value, b.value)};
    }
  }

  static TORCHPOOL_INLINE State merge(State a, State b, State c) {
    if constexpr (std::is_floating_point_v<Lane> && !Max::kKeepsTaps) {
      return {
          (V)((Bits)larger(a.value, larger(b.value, c.value)) | either_is_nan(b.value, c.value))};
    } else {
      return merge(a, merge(b, c));
    }
  }

  // For windows whose elements interleave: the taps tell which came first.
  static TORCHPOOL_INLINE State merge_interleaved(State a, State b) {
    const auto b_is_first = as_signed(b.tap) < as_signed(a.tap);
    return merge(pick(b_is_first, b, a), pick(b_is_first, a, b));
  }

  // Most data has only plain keys, which merge in half the instructions. NaN is special, and with
  // taps so is the lowest value, which ties with padding.
  static constexpr bool kHasSpecialKeys = Max::kKeepsTaps || std::is_floating_point_v<Lane>;

  // A witness starts as V{} and is shown each key. A sum keeps both NaN and -inf in one
  // instruction.
  static TORCHPOOL_INLINE V witness(V seen, V key) { return seen + key; }
  static TORCHPOOL_INLINE bool were_plain(V seen) {
    return is_all_ones(Max::kKeepsTaps ? seen > empty().value : seen == seen);
  }

  static TORCHPOOL_INLINE State merge_plain(State a, State b) {
    if constexpr (Max::kKeepsTaps) a.tap = select(b.value > a.value, b.tap, a.tap);
    a.value = larger(a.value, b.value);
    return a;
  }

 protected:
  Bits flip, magnitude, nan_codes;

 private:
  template <class M>
  static TORCHPOOL_INLINE State pick(M mask, State if_set, State if_clear) {
    return if_set.map([mask](auto x, auto y) { return select(mask, x, y); }, if_clear);
  }
  TORCHPOOL_INLINE V fold_sign(V v) const { return (V)((Bits)v ^ keep(v < 0, magnitude)); }
};

template <class T>
using MaxWithTaps = Max<T, TappedValue>;

// 16-bit floats as integers, with taps. Keys that differ can now tie: the NaNs, and the zeros.
struct PackedMaxWithTaps : MaxWithTaps<int16_t> {
  explicit PackedMaxWithTaps(Order order)
      : Max(order),
        infinity((V)(magnitude - 2 * nan_codes)),
        largest_finite(infinity - 1),
        lower_zero((V)~nan_codes),
        negative_zero((V)(~flip - nan_codes)) {}

  TORCHPOOL_INLINE State merge(State a, State b) const {
    const V to_beat = (a.value < infinity ? a.value : infinity) - (a.value == lower_zero);
    return {larger(a.value, b.value), select(b.value > to_beat, b.tap, a.tap)};
  }
  TORCHPOOL_INLINE State merge(State a, State b, State c) const { return merge(a, merge(b, c)); }

  TORCHPOOL_INLINE V witness(V seen, V key) const {
    // The lowest key wraps around to join the NaNs.
    return seen | ((V)((Bits)key - 1) > largest_finite) | (key == negative_zero);
  }
  static TORCHPOOL_INLINE bool were_plain(V seen) { return is_all_ones(~seen); }

 private:
  V infinity, largest_finite, lower_zero, negative_zero;  // As keys.
};

}  // namespace torchpool::cpu
