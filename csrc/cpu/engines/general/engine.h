// The general engine: any windows, read in place, in one pass or in a pass for each axis.
#pragma once

#include "cpu/engines/general/layout.h"
#include "cpu/engines/general/plan.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

// A reduction, with its type erased.
struct BoundKernels {
  const void* reduction;
  const Traits& traits;
  const GeneralKernels& kernels;

  // Runs one of `by_reading` on a job whose lines start at sources up to `last_source`.
  void run(const GeneralKernels::Kernel (&by_reading)[3], const Job& job,
           int64_t last_source) const {
    const bool is_near_end = job.from.origin + last_source + traits.lanes > job.source_end;
    const Reading reading = job.from.scratch != nullptr ? Reading::Scratch
                            : is_near_end               ? Reading::Bounded
                                                        : Reading::Tensor;
    by_reading[static_cast<int>(reading)](reduction, job);
  }
};

void run_general(const BoundKernels& bound, const Problem& problem, const GeneralPlan& plan);

// Does the job of a class whose windows have too many terms to list.
void reduce_long_windows(const BoundKernels& bound, const GeneralPlan& plan, const PassShape& shape,
                         const WindowClass& windows, const Job& job, Scratch& scratch);

}  // namespace torchpool::cpu
