#include "cuda/average.cuh"
#include "cuda/backend.h"

namespace torchpool::cuda {

void CudaKernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input,
                           void* output) const {
  const auto run = [&](auto type) {
    average<Average, decltype(type)>(g, divisor, input.data, output, limits_);
  };
  with_float_type(dtype, run);
  with_integer_type(dtype, run);
}

}  // namespace torchpool::cuda
