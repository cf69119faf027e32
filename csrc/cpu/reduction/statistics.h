// Variance with mean, and the generalised mean, of the present elements.
#pragma once

#include "cpu/global/block.h"
#include "cpu/reduction/element.h"
#include "cpu/reduction/mask.h"
#include "cpu/reduction/reduction.h"
#include "moments.h"
#include "power_mean.h"

namespace torchpool::cpu {

// The types that the results of such lanes may have.
template <class Lane>
using Statistics = std::conditional_t<sizeof(Lane) == 4, OneOf<float>, OneOf<double, float>>;

template <class Lane, class Elements>
struct VarMean : Reduction<VarMean<Lane, Elements>, typename Elements::First, Lane, 5> {
  using V = Vec<Lane>;
  using State = Fields<V, 5>;
  using Named = Moments<Lane, V>;

  static constexpr int kInputs = 2, kOutputs = 2;
  static constexpr double kMergeCost = 7, kConvertCost = 1;

  VarMean(const Operands& operands, double correction)
      : VarMean::Reduction(operands), correction_(correction) {}

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at) const {
    const auto is_present = read_mask<V>(loader, this->operands, at);
    const V x = Elements::template get<V>(loader, this->operands.inputs[0], at);
    return fields(Named::of(keep(is_present, splat<V>(1)), keep(is_present, x)));
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    Statistics<Lane>::put(storer, this->operands.outputs[0], at, named(s).variance(correction_));
    Statistics<Lane>::put(storer, this->operands.outputs[1], at, named(s).mean());
  }

  INLINE State merge(State a, State b) const { return fields(Named::merge(named(a), named(b))); }

  // The pivot is one of so few elements that the subtraction loses a few bits at most.
  INLINE State of_block(const Block<V>& block) const {
    V pivot{}, sum{}, distances{}, squares{};
    BitsOf<V> lacks_pivot = ~BitsOf<V>{};
    for (int i = 0; i < block.count && !Isa::is_zero(lacks_pivot); ++i) {
      pivot = Isa::select(block.is_present[i] & lacks_pivot, block.value(i), pivot);
      lacks_pivot &= ~block.is_present[i];
    }
    PresenceCount<V> present;
    for (int i = 0; i < block.count; ++i) {
      const V x = block.value_with_prefetch(i), distance = keep(block.is_present[i], x - pivot);
      sum += keep(block.is_present[i], x), present.add(block.is_present[i]);
      distances += distance, squares = Isa::multiply_add(distance, distance, squares);
    }
    const V count = present.total(), offset = distances / Isa::larger(count, splat<V>(1));
    return fields({count, pivot, offset, squares - distances * offset, sum});
  }

 private:
  static INLINE Named named(State s) { return {s[0], s[1], s[2], s[3], s[4]}; }
  static INLINE State fields(Named m) { return {m.count, m.pivot, m.offset, m.squares, m.sum}; }

  Lane correction_;
};

// For the global engine alone.
template <class Lane>
struct Gem : Reduction<Gem<Lane>, Lane, Lane, 4> {
  using V = Vec<Lane>;
  using State = Fields<V, 4>;
  using Named = PowerMean<Lane, V, BitsOf<V>, Isa>;

  Gem(const Operands& operands, Power power)
      : Gem::Reduction(operands),
        p_(Named::exponent(*power.exponent)),
        eps_(power.eps),
        whole_p_(!power.needs_slope && Named::is_small_whole(p_) ? p_ : 0) {}

  // In several loops, because the processor cannot overlap the turns of a longer one.
  INLINE State of_block(const Block<V>& block) const {
    using Math = typename Named::Math;
    V x[Block<V>::kRoom], log[Block<V>::kRoom], top{}, logs{};
    BitsOf<V> has_nan{};
    PresenceCount<V> present;
    for (int i = 0; i < block.count; ++i) {
      x[i] = keep(block.is_present[i], Isa::larger(block.value_with_prefetch(i), splat<V>(eps_)));
      top = Isa::larger(top, x[i]), has_nan |= Isa::either_is_nan(x[i], x[i]);
      present.add(block.is_present[i]);
    }
    V powers = (V)has_nan;  // All ones are a NaN.
    if (whole_p_ != 0) {
      const V unit = Isa::smaller(Isa::larger(top, splat<V>(Math::kLeastNormal)),
                                  splat<V>(std::numeric_limits<Lane>::max()));
      for (int i = 0; i < block.count; ++i) {
        const V ratio = keep(x[i] >= Math::kLeastNormal, Isa::smaller(x[i], unit)) / unit;
        powers += Named::whole_power(ratio, whole_p_);
      }
      return fields({present.total(), top, powers, logs});
    }
    for (int i = 0; i < block.count; ++i) log[i] = Math::log2_of_ratio(x[i], top);
    for (int i = 0; i < block.count; ++i) {
      const V power = keep(x[i] >= Math::kLeastNormal, Math::exp2(p_ * log[i]));
      powers += power, logs = Isa::multiply_add(power, log[i], logs);
    }
    return fields({present.total(), top, powers, logs});
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    const auto [mean, slope] = named(s).result(p_);
    Statistics<Lane>::put(storer, this->operands.outputs[0], at, mean);
    Statistics<Lane>::put(storer, this->operands.outputs[1], at, slope);
  }

  INLINE State merge(State a, State b) const {
    return fields(Named::merge(named(a), named(b), p_));
  }

 private:
  static INLINE Named named(State s) { return {s[0], s[1], s[2], s[3]}; }
  static INLINE State fields(Named m) { return {m.count, m.top, m.powers, m.logs}; }

  Lane p_, eps_;
  int whole_p_;
};

using VarMean32 = VarMean<float, NarrowFloat>;
using VarMean64 = VarMean<double, AnyFloat>;

}  // namespace torchpool::cpu
