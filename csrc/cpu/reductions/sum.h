// Averages of floats, and the gradients of averages and of maxima.
#pragma once

#include "cpu/engines/global/block.h"
#include "cpu/reductions/reduction.h"
#include "cpu/simd/shuffles.h"

namespace torchpool::cpu {

// A sum of floats, for any reduction `Self` that reads and writes them.
template <class Self, class T, int kFields, class Elements = OneOf<T>>
struct Sum : Reduction<Self, Elements, Math<T>, kFields, Fields<Vec<Math<T>>, 1>> {
  using V = Vec<Math<T>>;
  using Item = Fields<V, kFields>;
  using State = Fields<V, 1>;

  static constexpr bool kIsGradient = true;
  static constexpr double kConvertCost = kIs16BitFloat<T> ? 0.4 : 0;

  using Sum::Reduction::Reduction;

  INLINE State term(Item item, BitsOf<V>) const { return {item[0]}; }
  INLINE State merge(State a, State b) const { return a + b; }
  INLINE Item result(State s) const { return {s[0]}; }
  INLINE State divide(State s, V count) const { return {s[0] / count}; }
  INLINE State weigh(State s, V weight) const { return {s[0] * weight}; }
};

// A sum that loads and stores whole vectors of bfloat16, which halves the work of converting them.
// Its state has the even and the odd elements apart, so it cannot be an item.
template <class Self, int kFields>
struct PairedSum : Reduction<Self, OneOf<uint16_t>, uint16_t, kFields, Fields<Floats, 2>> {
  using V = Vec<uint16_t>;
  using Item = Fields<V, kFields>;
  using State = Fields<Floats, 2>;
  using Count = float;
  using Scale = State;

  static constexpr bool kIsGradient = true, kIsSeparable = false;
  static constexpr double kMergeCost = 1.2;
  static constexpr int kFixedStrides = 1;  // At stride 2, the pairs are the phases.

  using PairedSum::Reduction::Reduction;

  INLINE State term(Item item, V) const {
    return {(Floats)((Words)item[0] << 16), (Floats)((Words)item[0] & constant<Words>(0xffff0000))};
  }
  INLINE State merge(State a, State b) const { return a + b; }
  INLINE Item result(State s) const {
    return {(V)Isa::zip_high_halves(round_to_bfloat16(s[0]), round_to_bfloat16(s[1]))};
  }

  template <class T>
  static INLINE Scale scale_of(T count) {
    return {splat<Floats>(count), splat<Floats>(count)};
  }
  static INLINE Scale load_scale(const float* counts) {
    return {Phase<2>{0}.get<Floats>(counts, 0), Phase<2>{1}.get<Floats>(counts, 0)};
  }
  INLINE State divide(State s, Scale by) const { return {s[0] / by[0], s[1] / by[1]}; }
  INLINE State weigh(State s, Scale by) const { return s * by; }
};

template <class T, class Elements = OneOf<T>>
struct Average : Sum<Average<T, Elements>, T, 1, Elements> {
  using State = Fields<Vec<Math<T>>, 1>;
  // Two vectors of doubles hold one of floats.
  using Total = Fields<Vec<double>, 8 / sizeof(Math<T>)>;

  static constexpr bool kDivides = true, kWeighs = true, kRunsTransposed = true, kHasStencil = true;
  static constexpr int kFixedStrides = std::is_same_v<T, float>      ? 3
                                       : std::is_same_v<T, BFloat16> ? 2
                                                                     : 0;

  using Average::Sum::Sum;

  INLINE Total to_total(State s) const {
    if constexpr (std::is_same_v<T, double>) {
      return s;
    } else {
      return {Isa::convert<Vec<double>>(half_of(s[0], 0)),
              Isa::convert<Vec<double>>(half_of(s[0], 1))};
    }
  }
  INLINE State from_total(Total t) const {
    if constexpr (std::is_same_v<T, double>) {
      return t;
    } else {
      return {Isa::concatenate<Floats>(narrow<float>(t[0]), narrow<float>(t[1]))};
    }
  }
  INLINE Total merge_totals(Total a, Total b) const { return a + b; }

  INLINE State of_block(const Block<Vec<Math<T>>>& block) const {
    State sum{};
    for (int i = 0; i < block.size; ++i)
      sum[0] += block.if_present(i, block.value_with_prefetch(i));
    return sum;
  }
};

struct PairedAverage : PairedSum<PairedAverage, 1> {
  static constexpr bool kDivides = true, kWeighs = true, kRunsTransposed = true;

  using PairedSum::PairedSum;
};

// The gradient of a maximum, as a sum over the windows that chose this element. An item is a
// window's gradient and its tap.
template <class T, bool kIsPaired = false>
struct MaxGradient : std::conditional_t<kIsPaired, PairedSum<MaxGradient<T, kIsPaired>, 2>,
                                        Sum<MaxGradient<T, kIsPaired>, T, 2>> {
  using Base = std::conditional_t<kIsPaired, PairedSum<MaxGradient, 2>, Sum<MaxGradient, T, 2>>;
  using Item = typename Base::Item;
  using Bits = typename Base::Bits;

  static constexpr int kInputs = 2;
  static constexpr double kMergeCost = Base::kMergeCost + 0.8;
  static constexpr Taps kTaps = Taps::Matched;
  static constexpr bool kRunsForward = false, kRunsTransposed = true, kIsSeparable = false;
  static constexpr bool kHasStencil = kIsPaired || std::is_same_v<T, float>;
  static constexpr int kFixedStrides = std::is_same_v<T, float>      ? 3
                                       : std::is_same_v<T, BFloat16> ? (kIsPaired ? 1 : 2)
                                                                     : 0;

  using Base::Base;

  template <class Loader>
  INLINE Item read(const Loader& loader, int64_t at) const {
    return {Base::read(loader, at)[0],
            (typename Base::V)loader.template get<Bits>(this->template input<uint8_t>(1), at)};
  }
  INLINE typename Base::State term(Item item, Bits tap) const {
    return Base::term(lone_result(item, tap), tap);
  }
  static constexpr bool kHasQuickLoneTerm = true;
  INLINE Item lone_result(Item item, Bits tap) const {
    return {keep((Bits)item[1] == tap, item[0])};
  }
  INLINE Item or_padding(Bits is_real, Item item) const {
    return {keep(is_real, item[0]), item[1]};
  }
};

}  // namespace torchpool::cpu
