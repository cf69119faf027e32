#include "cuda/average.cuh"
#include "cuda/backend.h"

namespace torchpool::cuda {

void CudaKernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input,
                           void* output) const {
  const auto run = [&](auto type) {
    using T = decltype(type);
    if (const std::optional<Slice> slice = as_slice(g, input)) {
      reduce(Average<T, T>(input.data, output, fixed_if_uniform(g, divisor)), *slice, limits_);
    } else {
      average<Average, T>(g, divisor, input.data, output, limits_);
    }
  };
  with_float_type(dtype, run);
  with_integer_type(dtype, run);
}

}  // namespace torchpool::cuda
