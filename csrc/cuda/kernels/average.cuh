// An average or its transpose, whole or one axis at a time.
#pragma once

#include "cuda/kernels/reduce.cuh"
#include "cuda/plan/passes.h"

namespace torchpool::cuda {

// Calls run(In{}, Out{}, pass, from, to) for each pass. They hand on their results in Math<T>.
template <class T, class Run>
void run_in_turn(const std::vector<Pass>& passes, bool transposed, const void* source, void* result,
                 const Run& run) {
  Workspace from;
  for (const Pass& pass : passes) {
    const bool first = &pass == &passes.front(), last = &pass == &passes.back();
    const Workspace to =
        last ? nullptr : allocate(result_count(pass.geometry, transposed) * sizeof(Math<T>));
    if (first) {
      run(T{}, Math<T>{}, pass, source, to.get());
    } else if (last) {
      run(Math<T>{}, T{}, pass, from.get(), result);
    } else {
      run(Math<T>{}, Math<T>{}, pass, from.get(), to.get());
    }
    from = to;
  }
}

template <template <class, class> class Op, class T>
void average(const Geometry& geometry, Divisor divisor, const void* source, void* result) {
  const Geometry g = simplified(geometry);
  // Integer averages truncate, which they may do only once.
  const auto passes = std::is_integral_v<T>
                          ? std::vector<Pass>()
                          : separate(g, Op<T, T>::kTraits, sizeof(Math<T>), limits());
  if (passes.empty()) {
    return reduce(Op<T, T>(source, result, fixed_if_uniform(g, divisor)), g);
  }
  const auto run = [&](auto in, auto out, const Pass& pass, const void* from, void* to) {
    const Divisor by = divisor.fixed == 0 || to == result ? divisor : Divisor{1};
    reduce(Op<decltype(in), decltype(out)>(from, to, fixed_if_uniform(pass.geometry, by)),
           pass.geometry);
  };
  run_in_turn<T>(passes, Op<T, T>::kTransposed, source, result, run);
}

}  // namespace torchpool::cuda
