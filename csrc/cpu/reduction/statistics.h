// Variance with mean, and the generalised mean, of the present elements.
#pragma once

#include "cpu/global/block.h"
#include "cpu/reduction/element.h"
#include "cpu/reduction/mask.h"
#include "cpu/reduction/reduction.h"
#include "reductions/moments.h"
#include "reductions/power_mean.h"

namespace torchpool::cpu {

// The types that the results of such lanes may have.
template <class Lane>
using Statistics = std::conditional_t<sizeof(Lane) == 4, OneOf<float>, OneOf<double, float>>;

template <class Lane, class Elements>
struct VarMean : Reduction<VarMean<Lane, Elements>, typename Elements::First, Lane, 6> {
  using V = Vec<Lane>;
  using State = Fields<V, 6>;
  using Named = Moments<Lane, V, Isa>;

  static constexpr int kInputs = 2, kOutputs = 2;
  static constexpr double kMergeCost = 7, kConvertCost = 1;

  VarMean(const Operands& operands, double correction)
      : VarMean::Reduction(operands), correction_(correction) {}

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at) const {
    const bool has_mask = this->operands.inputs[1].dtype == DType::Bool;
    return of(has_mask ? read_mask<V>(loader, this->operands, at) : ~BitsOf<V>{},
              Elements::template get<V>(loader, this->operands.inputs[0], at));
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
    if (!Isa::is_zero(squares > Named::kMost)) return of_elements(block);
    const V count = present.total(), offset = distances / Isa::larger(count, splat<V>(1));
    squares -= distances * offset;
    return fields({count, pivot, offset, squares, squares * Named::kShrink, sum});
  }

 private:
  static INLINE Named named(State s) { return {s[0], s[1], s[2], s[3], s[4], s[5]}; }
  static INLINE State fields(Named m) {
    return {m.count, m.pivot, m.offset, m.squares, m.shrunk, m.sum};
  }

  static INLINE State of(BitsOf<V> is_present, V x) {
    return fields(Named::of(keep(is_present, splat<V>(1)), keep(is_present, x)));
  }

  // Slower than of_block, but right even if the squares overflow.
  INLINE State of_elements(const Block<V>& block) const {
    State state{};
    for (int i = 0; i < block.count; ++i) {
      state = merge(state, of(block.is_present[i], block.value(i)));
    }
    return state;
  }

  Lane correction_;
};

// For the global engine alone.
template <class Lane>
struct Gem : Reduction<Gem<Lane>, Lane, Lane, 5> {
  using V = Vec<Lane>;
  using State = Fields<V, 5>;
  using Named = PowerMean<Lane, V, BitsOf<V>, Isa>;
  using Math = typename Named::Math;

  Gem(const Operands& operands, Power power)
      : Gem::Reduction(operands),
        p_(Named::exponent(*power.exponent)),
        eps_(power.eps),
        whole_p_(!power.needs_slope && Named::is_small_whole(p_) ? p_ : 0) {}

  // Whole powers of moderate numbers can be summed as they are, in one pass, and scaled afterwards.
  INLINE State of_block(const Block<V>& block) const {
    if (whole_p_ == 0) return of_ratios(block);
    V top{}, powers{};
    PresenceCount<V> present;
    unroll<Named::kMostWhole>([&](int n) INLINED {
      if (++n != whole_p_) return;
      for (int i = 0; i < block.count; ++i) {
        const V x = clamped(block, i);
        top = Isa::larger(top, x), powers += Named::whole_power(x, n);
        present.add(block.is_present[i]);
      }
    });
    const V unit = top == 0 ? splat<V>(1) : top;
    if (!Isa::is_zero((unit < Lane(0x1p-24)) | (unit > Lane(0x1p24)))) return of_ratios(block);
    return fields({present.total(), top, powers / Named::whole_power(unit, whole_p_), V{}, V{}});
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    const auto [mean, slope] = named(s).result(p_);
    Statistics<Lane>::put(storer, this->operands.outputs[0], at, mean);
    Statistics<Lane>::put(storer, this->operands.outputs[1], at, slope);
  }

  INLINE State merge(State a, State b) const {
    const Named x = named(a), y = named(b);
    if (whole_p_ == 0) return fields(Named::merge(x, y, p_));
    const V top = Isa::larger(x.top, y.top);
    const V powers = x.powers * whole_power(x.top, top) + y.powers * whole_power(y.top, top);
    return fields({x.count + y.count, top, powers, V{}, V{}});
  }

 private:
  static INLINE Named named(State s) { return {s[0], s[1], s[2], s[3], s[4]}; }
  static INLINE State fields(Named m) { return {m.count, m.top, m.powers, m.logs, m.excess}; }

  INLINE V clamped(const Block<V>& block, int i) const {
    return keep(block.is_present[i], Isa::larger(block.value_with_prefetch(i), splat<V>(eps_)));
  }

  // In several loops, because the processor cannot overlap the turns of a longer one.
  INLINE State of_ratios(const Block<V>& block) const {
    V x[Block<V>::kRoom], log[Block<V>::kRoom], top{}, logs{}, excess{};
    BitsOf<V> has_nan{};
    PresenceCount<V> present;
    for (int i = 0; i < block.count; ++i) {
      x[i] = clamped(block, i);
      top = Isa::larger(top, x[i]), has_nan |= Isa::either_is_nan(x[i], x[i]);
      present.add(block.is_present[i]);
    }
    V powers = (V)has_nan;  // All ones are a NaN.
    for (int i = 0; i < block.count; ++i) log[i] = Math::log2_of_ratio(x[i], top);
    for (int i = 0; i < block.count; ++i) {
      const V power = keep(x[i] >= Math::kLeastNormal, Math::exp2(p_ * log[i]));
      powers += power, logs = Isa::multiply_add(power, log[i], logs);
    }
    if (Named::is_small(p_)) {
      logs = V{};
      for (int i = 0; i < block.count; ++i) {
        const auto terms = Named::small_terms(x[i], log[i], p_);
        excess += keep(block.is_present[i], terms.excess);
        logs += keep(block.is_present[i], terms.logs);
      }
    }
    return fields({present.total(), top, powers, logs, excess});
  }

  // Of x / top, where both may be 0 or infinite.
  INLINE V whole_power(V x, V top) const {
    const V unit = Isa::smaller(Isa::larger(top, splat<V>(Math::kLeastNormal)),
                                splat<V>(std::numeric_limits<Lane>::max()));
    return Named::whole_power(keep(x >= Math::kLeastNormal, Isa::smaller(x, unit)) / unit,
                              whole_p_);
  }

  Lane p_, eps_;
  int whole_p_;
};

using VarMean32 = VarMean<float, NarrowFloat>;
using VarMean64 = VarMean<double, AnyFloat>;

}  // namespace torchpool::cpu
