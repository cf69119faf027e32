// Runs a reduction over a problem, on whichever engine `select` chooses.
#pragma once

#include <tuple>

#include "cpu/backward/backward.h"
#include "cpu/reduction/reduction.h"
#include "cpu/select.h"

namespace torchpool::cpu {

// Defined in engines.h. Either include that, or instantiate it in a file of instances/.
template <class R>
void run_engine(const R& reduction, const Traits& traits, const Plan& plan);

template <class R>
Traits traits_of(const R& reduction) {
  Traits traits{R::kLanes, sizeof(typename R::Lane), R::kFields,
                bytes_of(reduction.operands.inputs[0].dtype), sizeof(typename R::Element)};
  traits.taps = R::kTaps;
  traits.is_separable = R::kIsSeparable, traits.is_idempotent = R::kIsIdempotent;
  traits.divides = R::kDivides, traits.weighs = R::kWeighs;
  traits.is_gradient = R::kIsGradient;
  traits.has_stencil = Isa::kIsTuned && R::kHasStencil;
  traits.fixed_strides = Isa::kIsTuned ? R::kFixedStrides : 0;
  traits.can_stream = Isa::kCanStream;
  traits.merge_cost = R::kMergeCost, traits.read_cost = R::kMergeCost + R::kConvertCost;
  traits.max_terms = reduction.max_terms;
  return traits;
}

// The candidates are as for `select`, and have the same operands.
template <class R, class... Others>
void reduce(Problem problem, const R& first, const Others&... others) {
  using Last = std::tuple_element_t<sizeof...(Others), std::tuple<R, Others...>>;
  static_assert(Last::kIsSeparable || Last::kTaps == Taps::Matched, "long windows need passes");
  const Operands& operands = first.operands;
  problem.is_aligned = operands.has_aligned_outputs();
  const Traits traits[] = {traits_of(first), traits_of(others)...};
  const Plan plan = select(problem, {std::begin(traits), std::end(traits)});
  if (plan.engine == Engine::Global) return global_gradient(plan.problem, operands);
  if (plan.engine == Engine::Spread) return spread_average(plan.problem, operands);
  if (plan.engine == Engine::Scatter) return scatter(plan.problem.geometry, operands);
  int candidate = 0;
  const auto run_if_chosen = [&](const auto& reduction) {
    if (candidate++ == plan.candidate) run_engine(reduction, traits[plan.candidate], plan);
  };
  run_if_chosen(first), (run_if_chosen(others), ...);
}

template <class... R, class... Arguments>
void reduce_by(const Problem& problem, const Arguments&... arguments) {
  reduce(problem, R(arguments...)...);
}

}  // namespace torchpool::cpu
