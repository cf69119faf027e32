// Runs a reduction over a problem, on whichever engine `select` chooses.
#pragma once

#include <tuple>

#include "cpu/engines/fixed/fixed_kernels.h"
#include "cpu/engines/general/engine.h"
#include "cpu/engines/general/scan_kernel.h"
#include "cpu/engines/general/window_kernel.h"
#include "cpu/engines/global/engine.h"
#include "cpu/engines/stencil/worker.h"
#include "cpu/gradients/gradients.h"
#include "cpu/reductions/masked.h"
#include "cpu/select.h"

namespace torchpool::cpu {

template <class R>
Traits traits_of(const R& reduction) {
  Traits traits{R::kLanes, sizeof(typename R::Lane), R::kFields,
                bytes_of(reduction.operands.inputs[0].dtype), sizeof(typename R::Element)};
  traits.taps = R::kTaps;
  traits.is_separable = R::kIsSeparable, traits.is_idempotent = R::kIsIdempotent;
  traits.divides = R::kDivides, traits.weighs = R::kWeighs;
  traits.is_gradient = R::kIsGradient, traits.has_short_sums = R::kHasShortSums;
  traits.has_stencil = Isa::kIsTuned && R::kHasStencil, traits.has_global = R::kHasGlobal;
  traits.fixed_strides = Isa::kIsTuned ? R::kFixedStrides : 0;
  traits.can_stream = Isa::kCanStream;
  traits.merge_cost = R::kMergeCost, traits.read_cost = R::kMergeCost + R::kConvertCost;
  traits.max_terms = reduction.max_terms;
  return traits;
}

template <class R>
GeneralKernels general_kernels() {
  // Where both take one line at a time, the checking kernel is hardly slower.
  constexpr Reading kTensor = Isa::kIsTuned ? Reading::Tensor : Reading::Bounded;
  GeneralKernels kernels{
      {nullptr, reduce_windows<kTensor, R>, reduce_windows<Reading::Bounded, R>}};
  if constexpr (R::kIsSeparable) {
    kernels.window[0] = reduce_windows<Reading::Scratch, R>;
    kernels.scan[0] = scan_windows<Reading::Scratch, R>;
    kernels.scan[1] = scan_windows<kTensor, R>;
    kernels.scan[2] = scan_windows<Reading::Bounded, R>;
    kernels.rows = reduce_rows<R>;
    kernels.transpose = transpose<Unsigned<sizeof(typename R::Lane)>>;
  }
  return kernels;
}

template <class R>
void run_engine(const R& reduction, const Traits& traits, const Plan& plan) {
  const auto& [problem, candidate, engine, fixed_window, grid, program, general] = plan;
  if constexpr (Isa::kIsTuned && R::kFixedStrides != 0) {
    if (engine == Engine::Fixed) run_fixed(reduction, problem, traits, fixed_window);
  }
  if constexpr (Isa::kIsTuned && R::kHasStencil) {
    if (engine == Engine::Stencil) run_stencil(reduction, problem, grid, *program);
  }
  if constexpr (R::kHasGeneral) {
    if (engine == Engine::General)
      run_general({&reduction, traits, general_kernels<R>()}, problem, general);
  }
  if constexpr (R::kHasGlobal) {
    if (engine == Engine::Global) GlobalEngine(reduction, problem.geometry, problem.mask).run();
  }
}

// The candidates are as for `select`, and have the same operands.
template <class... R>
void reduce(Problem problem, R... candidates) {
  using Last = std::tuple_element_t<sizeof...(R) - 1, std::tuple<R...>>;
  static_assert(Last::kIsSeparable || Last::kTaps == Taps::Matched, "long windows need passes");
  const Operands& operands = std::get<0>(std::tie(candidates...)).operands;
  problem.is_aligned = operands.has_aligned_outputs();
  const Traits traits[] = {traits_of(candidates)...};
  const Plan plan = select(problem, {std::begin(traits), std::end(traits)});
  if (plan.engine == Engine::Broadcast) return broadcast(plan.problem, operands);
  if (plan.engine == Engine::Spread) return spread_average(plan.problem, operands);
  if (plan.engine == Engine::Scatter) return scatter(plan.problem.geometry, operands);
  if (plan.engine == Engine::AfterExpansion) {
    return expand_mask(problem, operands, [&](const Problem& part, const Operands& its_operands) {
      reduce(part, (candidates.operands = its_operands, candidates)...);
    });
  }
  int place = 0;
  ((place++ == plan.candidate ? run_engine(candidates, traits[plan.candidate], plan) : void()),
   ...);
}

template <class... R, class... Arguments>
void reduce_by(const Problem& problem, const Arguments&... arguments) {
  reduce(problem, R(arguments...)...);
}

template <class... R, class... Arguments>
void reduce_masked_by(const Problem& problem, Divisor divisor, const Arguments&... arguments) {
  reduce(problem, Masked(R(arguments...), divisor)...);
}

}  // namespace torchpool::cpu
