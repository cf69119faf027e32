// What to do with the elements of a window. The kernels are written once over these types.
//
//   encode, decode    from an input element to a lane, and from a lane to a result
//   term(item, tap)   the State of a window of one element, which has this tap
//   merge(a, b[, c])  the State of window a followed by window b
//   or_padding(m, v)  v, but with no effect on a merge in the lanes that mask m clears
//   empty()           the State of a window with no real element
//   lanes_of(s)       a State's value
//   Total             a State that stays accurate over any number of merges
#pragma once

#include "cpu/simd.h"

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
  using Stored = T;  // What an Element's bits stand for.
  using Lane = Math<T>;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using Item = TappedValue<V>;
  using State = StateOf<V>;
  using Total = State;
  using Scale = V;  // A divisor, or its reciprocal.

  static constexpr int kLanes = kLanesOf<V>;
  static constexpr bool kKeepsTaps = std::is_same_v<State, Item>;
  static constexpr bool kReadsTaps = false;  // The source tensor comes with byte taps.
  static constexpr bool kIsSum = false;
  static constexpr bool kDivides = false;
  // Whether a State can be stored and be a term in turn, so that axes can go one at a time.
  static constexpr bool kIsSeparable = true;
  static constexpr bool kHasSpecialKeys = false;  // See Max.
  // Specialised kernels are most of the build time. Rare reductions do not earn them, and nor does
  // x86 without AVX2. 16-bit floats with taps usually take PackedMaxWithTaps.
#if defined(__x86_64__) && !defined(__AVX2__)
  static constexpr bool kIsCommon = false;
#else
  static constexpr bool kIsCommon = sizeof(T) <= 4 && !std::is_same_v<T, Half> &&
                                    !std::is_same_v<T, int32_t> &&
                                    !(kIs16BitFloat<T> && kKeepsTaps);
#endif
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
  static TORCHPOOL_INLINE V encode(V v) { return v; }
  static TORCHPOOL_INLINE V decode(V v) { return v; }
  static TORCHPOOL_INLINE V or_padding(Bits is_real, V v) { return keep(is_real, v); }
  static TORCHPOOL_INLINE V lanes_of(State s) { return s.value; }
  static TORCHPOOL_INLINE Total to_total(State s) { return s; }
  static TORCHPOOL_INLINE State from_total(Total t) { return t; }
};

template <class R>
TORCHPOOL_INLINE typename R::State only(typename R::Bits is_real, typename R::State s) {
  s.value = R::or_padding(is_real, s.value);
  return s;
}

template <int kCount, class R>
TORCHPOOL_INLINE typename R::State merge_all(const R& reduction, const typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else if constexpr (kCount == 2) {
    return reduction.merge(states[0], states[1]);
  } else {
    return reduction.merge(merge_all<kCount - 2>(reduction, states), states[kCount - 2],
                           states[kCount - 1]);
  }
}

}  // namespace torchpool::cpu
