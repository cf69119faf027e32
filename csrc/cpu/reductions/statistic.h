// Any statistic of csrc/reductions as a reduction. It runs under Masked, even without a mask.
#pragma once

#include "cpu/engines/global/block.h"
#include "cpu/reductions/reduction.h"
#include "reductions/statistic.h"

namespace torchpool::cpu {

// As ScalarLanes.
template <class Lane>
struct VectorLanes : Isa {
  using Real = Lane;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;

  static INLINE bool any(SignedOf<V> condition) { return !Isa::is_zero(condition); }
};

template <class S, class Real = typename S::Real,
          int kCount = sizeof(typename S::State) / kVectorBytes>
struct StatisticReduction : Reduction<StatisticReduction<S>, FloatsUpTo<Real>, Real, kCount> {
  using V = Vec<Real>;
  using State = Fields<V, kCount>;
  using Outputs = std::conditional_t<sizeof(Real) == 8, OneOf<double, float>, OneOf<float>>;

  static constexpr int kOutputs = S::kResults;
  static constexpr bool kTakesPresence = true, kHasGeneral = !S::kIsGlobalOnly;
  static constexpr double kMergeCost = ceil_div(S::kMergeInstructions, 3);  // Three to a cycle.

  StatisticReduction(const Operands& operands, const Formula& formula)
      : StatisticReduction::Reduction(operands), statistic_(formula) {}

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at, BitsOf<V> is_present) const {
    const V x = StatisticReduction::Reduction::read(loader, at)[0];
    return as<State>(statistic_.of(keep(is_present, splat<V>(1)), keep(is_present, x)));
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    const Results<V> results = statistic_.result(as<Named>(s));
    Outputs::put(storer, this->operands.outputs[0], at, results.first);
    if (kOutputs > 1) Outputs::put(storer, this->operands.outputs[1], at, results.second);
  }

  INLINE State merge(State a, State b) const {
    return as<State>(statistic_.merge(as<Named>(a), as<Named>(b)));
  }
  INLINE State of_block(const Block<V>& block) const {
    if constexpr (S::kTakesBlocks)
      return as<State>(statistic_.of_block(block));
    else
      return as<State>(block.merged_by(statistic_));
  }

 private:
  using Named = typename S::State;

  // Field by field, which keeps them in registers.
  template <class To, class From>
  static INLINE To as(From from) {
    To to;
    unroll<kCount>([&](int f)
                       INLINED { reinterpret_cast<V*>(&to)[f] = reinterpret_cast<V*>(&from)[f]; });
    return to;
  }

  S statistic_;
};

}  // namespace torchpool::cpu
