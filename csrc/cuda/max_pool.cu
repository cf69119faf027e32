#include "cuda/backend.h"
#include "cuda/passes.h"
#include "cuda/reduce.cuh"

namespace torchpool::cuda {

void CudaKernels::max_pool(const Geometry& geometry, DType dtype, Extremum extremum, Source input,
                           void* output, void* taps) const {
  const Geometry g = simplified(geometry);
  with_order(dtype, extremum, [&](auto type, auto flip) {
    using T = decltype(type);
    const auto run = [&](const auto& part, const void* from, void* to, void* to_taps,
                         bool index_taps) {
      if (to_taps == nullptr) {
        reduce(Maximum<T, false>(from, to, nullptr, false, flip), part, limits_);
      } else {
        reduce(Maximum<T, true>(from, to, to_taps, index_taps, flip), part, limits_);
      }
    };
    if (const std::optional<Slice> slice = as_slice(geometry, input)) {
      return run(*slice, input.data, output, taps, false);
    }
    // Joining the taps of passes reads and writes each about twice.
    std::vector<Pass> passes = taps == nullptr
                                   ? separate(g, Maximum<T, false>::kTraits, sizeof(T), limits_)
                                   : separate(g, Maximum<T, true>::kTraits, sizeof(T) + 4, limits_);
    if (passes.empty()) return run(g, input.data, output, taps, g.index_taps);

    // Going from W to D keeps the row-major order of ties.
    Workspace from, pass_taps[kAxes];
    for (Pass& pass : passes) {
      const int64_t count = result_count(pass.geometry, /*transposed=*/false);
      if (taps != nullptr) {
        const Axis& axis = g.axes[pass.axis];
        pass.geometry.index_taps = pass_has_index_taps(axis.adaptive, axis.kernel);
        pass_taps[pass.axis] = allocate(count * (pass.geometry.index_taps ? sizeof(int64_t) : 1));
      }
      const Workspace to = &pass == &passes.back() ? nullptr : allocate(count * sizeof(T));
      run(pass.geometry, from ? from.get() : input.data, to ? to.get() : output,
          pass_taps[pass.axis].get(), pass.geometry.index_taps);
      from = to;
    }
    if (taps != nullptr) {
      join_taps(g, {pass_taps[0].get(), pass_taps[1].get(), pass_taps[2].get()}, taps);
    }
  });
}

}  // namespace torchpool::cuda
