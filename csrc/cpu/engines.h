// Compiles every engine for a reduction.
#pragma once

#include "cpu/fixed/fixed_kernels.h"
#include "cpu/general/engine.h"
#include "cpu/general/row_kernel.h"
#include "cpu/general/scan_kernel.h"
#include "cpu/general/window_kernel.h"
#include "cpu/reduce.h"
#include "cpu/stencil/worker.h"

namespace torchpool::cpu {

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
  if constexpr (Isa::kIsTuned && R::kFixedStrides != 0) {
    if (plan.engine == Engine::Fixed) run_fixed(reduction, plan.problem, traits, plan.fixed_window);
  }
  if constexpr (Isa::kIsTuned && R::kHasStencil) {
    if (plan.engine == Engine::Stencil)
      run_stencil(reduction, plan.problem, plan.grid, *plan.program);
  }
  if (plan.engine == Engine::General) {
    run_general({&reduction, traits, general_kernels<R>()}, plan.problem, plan.general);
  }
}

}  // namespace torchpool::cpu
