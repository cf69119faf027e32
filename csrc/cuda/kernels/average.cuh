// An average or its transpose, whole or one axis at a time.
#pragma once

#include "cuda/kernels/reduce.cuh"
#include "cuda/plan/passes.h"

namespace torchpool::cuda {

template <template <class, class> class Op, class T>
void average(const Geometry& geometry, Divisor divisor, const void* source, void* result) {
  constexpr bool kTransposed = Op<T, T>::kTransposed;
  const Geometry g = simplified(geometry);
  // Integer averages truncate, which they may do only once.
  const auto passes = std::is_integral_v<T>
                          ? std::vector<Pass>()
                          : separate(g, Op<T, T>::kTraits, sizeof(Math<T>), limits());
  if (passes.empty()) {
    return reduce(Op<T, T>(source, result, fixed_if_uniform(g, divisor)), g);
  }

  Workspace from;
  for (const Pass& pass : passes) {
    const bool first = &pass == &passes.front(), last = &pass == &passes.back();
    const Divisor by =
        fixed_if_uniform(pass.geometry, divisor.fixed == 0 || last ? divisor : Divisor{1});
    const Workspace to =
        last ? nullptr : allocate(result_count(pass.geometry, kTransposed) * sizeof(Math<T>));
    if (first) {
      reduce(Op<T, Math<T>>(source, to.get(), by), pass.geometry);
    } else if (last) {
      reduce(Op<Math<T>, T>(from.get(), result, by), pass.geometry);
    } else {
      reduce(Op<Math<T>, Math<T>>(from.get(), to.get(), by), pass.geometry);
    }
    from = to;
  }
}

}  // namespace torchpool::cuda
