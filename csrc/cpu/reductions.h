// What to do with the elements of a window. The kernels are written once over these types.
//
//   term(item, tap)   the State of a window of one element, which has this tap
//   merge(a, b[, c])  the State of window a followed by window b
//   only(mask, s)     s, but with no effect on a merge in the lanes that `mask` clears
//   empty()           the State of a window with no real element
//   encode, decode    from an input element to a lane, and from a lane to a result
//   Total             a State that stays accurate over any number of merges
#pragma once

#include "cpu/simd.h"
#include "cpu/spans.h"

namespace torchpool::cpu {

template <class V>
struct Value {
  V value;

  template <class F>
  TORCHPOOL_INLINE Value map(const F& f, Value other) const {
    return {f(value, other.value)};
  }
};

template <class V>
struct TappedValue {
  V value;
  BitsOf<V> tap;

  template <class F>
  TORCHPOOL_INLINE TappedValue map(const F& f, TappedValue other) const {
    return {f(value, other.value), f(tap, other.tap)};
  }
};

template <class T, template <class> class StateOf>
struct Reduction {
  using Element = T;
  using Lane = Math<T>;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using Item = TappedValue<V>;
  using State = StateOf<V>;
  using Total = State;

  static constexpr int kLanes = kLanesOf<V>;
  static constexpr bool kKeepsTaps = std::is_same_v<State, Item>;
  static constexpr bool kReadsTaps = false;  // The source tensor comes with byte taps.
  static constexpr bool kIsSum = false;
  static constexpr bool kDivides = false;
  // For plans: about how many instructions it takes to merge an element of scratch, or of a tensor.
  static constexpr int kMergeCost = kKeepsTaps ? 6 : 2;
  static constexpr int kReadCost = kMergeCost + (sizeof(T) == 2 ? 2 : 0);

  static TORCHPOOL_INLINE State term(Item item, [[maybe_unused]] Bits tap) {
    if constexpr (kKeepsTaps) {
      return {item.value, item.tap + tap};
    } else {
      return {item.value};
    }
  }
  static TORCHPOOL_INLINE State shifted(State s, [[maybe_unused]] Bits tap) {
    if constexpr (kKeepsTaps) s.tap += tap;
    return s;
  }
  static TORCHPOOL_INLINE Total to_total(State s) { return s; }
  static TORCHPOOL_INLINE State from_total(Total t) { return t; }
};

template <class T>
struct Sum : Reduction<T, Value> {
  using V = Vec<Math<T>>;
  using State = Value<V>;
  static constexpr bool kIsSum = true;
  static constexpr bool kDivides = true;

  // Two vectors of doubles hold one of floats.
  struct WideTotal {
    Vec<double> low, high;
  };
  static constexpr bool kWidens = std::is_same_v<Math<T>, float>;
  using Total = std::conditional_t<kWidens, WideTotal, State>;

  static TORCHPOOL_INLINE State empty() { return {V{}}; }
  static TORCHPOOL_INLINE State merge(State a, State b) { return {a.value + b.value}; }
  static TORCHPOOL_INLINE State merge(State a, State b, State c) { return merge(a, merge(b, c)); }
  static TORCHPOOL_INLINE WideTotal merge(WideTotal a, WideTotal b) {
    return {a.low + b.low, a.high + b.high};
  }
  static TORCHPOOL_INLINE State only(BitsOf<V> mask, State s) { return {keep(mask, s.value)}; }
  static TORCHPOOL_INLINE V encode(V v) { return v; }
  static TORCHPOOL_INLINE V decode(V v) { return v; }

  static TORCHPOOL_INLINE Total to_total(State s) {
    if constexpr (kWidens) {
      constexpr int half = kLanesOf<V> / 2;
      return {generate<Vec<double>>([s](int i) { return s.value[i]; }),
              generate<Vec<double>>([s](int i) { return s.value[half + i]; })};
    } else {
      return s;
    }
  }
  static TORCHPOOL_INLINE State from_total(Total t) {
    if constexpr (kWidens) {
      using Floats = Vec<float, kLanesOf<V> / 2>;
      return {concatenate<V>(convert<Floats>(t.low), convert<Floats>(t.high))};
    } else {
      return t;
    }
  }
};

// The gradient of max pooling, as a sum over the windows that chose this element.
template <class T>
struct SumOfChosen : Sum<T> {
  using V = Vec<Math<T>>;
  static constexpr bool kReadsTaps = true;
  static constexpr bool kDivides = false;

  static TORCHPOOL_INLINE Value<V> term(TappedValue<V> item, BitsOf<V> tap) {
    return {keep(item.tap == tap, item.value)};
  }
};

// A bijection from elements to keys under which the wanted extremum is the largest key.
template <class Bits>
struct Order {
  Bits flip = 0;
  // 16-bit floats are compared as integers, which doubles the lanes. A negative one has its
  // `magnitude` bits inverted, and subtracting `nan_codes` wraps the negative NaNs to the top.
  Bits magnitude = 0;
  Bits nan_codes = 0;
};

template <class T, template <class> class StateOf = Value>
struct Max : Reduction<T, StateOf> {
  using Lane = Math<T>;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using State = StateOf<V>;

  static constexpr int kReadCost = Max::Reduction::kReadCost + (sizeof(Lane) == 2 ? 2 : 1);

  explicit Max(Order<LaneOf<Bits>> order)
      : flip(splat<Bits>(order.flip)),
        magnitude(splat<Bits>(order.magnitude)),
        nan_codes(splat<Bits>(order.nan_codes)) {}

  static TORCHPOOL_INLINE State empty() {
    return Max::term({splat<V>(lowest<Lane>()), Bits{}}, splat<Bits>(kEmptyTap));
  }
  static TORCHPOOL_INLINE State only(Bits mask, State s) {
    s.value = select(mask, s.value, empty().value);
    return s;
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

  TORCHPOOL_INLINE V encode(V v) const {
    if constexpr (sizeof(Lane) == 2) return (V)(((Bits)fold_sign(v) ^ flip) - nan_codes);
    return (V)((Bits)v ^ flip);
  }
  TORCHPOOL_INLINE V decode(V v) const {
    if constexpr (sizeof(Lane) == 2) return fold_sign((V)(((Bits)v + nan_codes) ^ flip));
    return encode(v);
  }

 private:
  template <class M>
  static TORCHPOOL_INLINE State pick(M mask, State if_set, State if_clear) {
    return if_set.map([mask](auto x, auto y) { return select(mask, x, y); }, if_clear);
  }
  TORCHPOOL_INLINE V fold_sign(V v) const { return (V)((Bits)v ^ keep(v < 0, magnitude)); }

  Bits flip, magnitude, nan_codes;
};

template <class T>
using MaxWithTaps = Max<T, TappedValue>;

}  // namespace torchpool::cpu
