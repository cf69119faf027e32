// The reductions behind averages and gradients.
#pragma once

#include <functional>

#include "cpu/reductions.h"

namespace torchpool::cpu {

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

// A sum of 16-bit floats that loads and stores whole vectors of them, in one step. Its floats are
// in whichever order is cheapest to reach, and are never stored.
template <class T>
struct PackedSum : Reduction<uint16_t, Value> {
  using Stored = T;
  using Floats = Vec<float>;
  using Scale = Floats;
  static constexpr bool kIsSum = true, kDivides = true, kIsSeparable = false;
  static constexpr bool kIsCommon = Sum<T>::kIsCommon;

  using Total = void;

  struct State {
    Floats first, second;

    template <class F>
    TORCHPOOL_INLINE State map(const F& f, State other) const {
      return {f(first, other.first), f(second, other.second)};
    }
  };

  static TORCHPOOL_INLINE State empty() { return {Floats{}, Floats{}}; }
  static TORCHPOOL_INLINE State merge(State a, State b) { return a.map(std::plus<>{}, b); }
  static TORCHPOOL_INLINE State merge(State a, State b, State c) { return merge(a, merge(b, c)); }
  static TORCHPOOL_INLINE State shifted(State s, Bits) { return s; }

  static TORCHPOOL_INLINE State term(Item item, Bits) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      const auto pairs = (BitsOf<Floats>)item.value;
      return {(Floats)(pairs << 16), (Floats)(pairs & constant<BitsOf<Floats>>(0xffff0000))};
    } else {
      const auto* const halves = reinterpret_cast<const T*>(&item.value);
      return {load<Floats>(halves), load<Floats>(halves + kLanes / 2)};
    }
  }

  static TORCHPOOL_INLINE V lanes_of(State s) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      return (V)pair_as_bfloat16(s.first, s.second);
    } else {
      return concatenate<V>(narrow<T>(s.first), narrow<T>(s.second));
    }
  }
};

// The gradient of max pooling, as a sum over the windows that chose this element.
template <class T, class Base = std::conditional_t<kIs16BitFloat<T>, PackedSum<T>, Sum<T>>>
struct SumOfChosen : Base {
  using Item = typename Base::Item;
  using Bits = typename Base::Bits;
  static constexpr bool kReadsTaps = true, kDivides = false, kIsSeparable = false;

  // The whole result, where there is only one term.
  static TORCHPOOL_INLINE auto chosen(Item item, Bits tap) {
    return keep(item.tap == tap, item.value);
  }

  static TORCHPOOL_INLINE auto term(Item item, Bits tap) {
    return Base::term({chosen(item, tap), Bits{}}, Bits{});
  }
};

}  // namespace torchpool::cpu
