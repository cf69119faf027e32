#include "cuda/average.cuh"
#include "cuda/backend.h"

namespace torchpool::cuda {

void CudaKernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                     void* output) const {
  with_float_type(dtype, [&](auto type) {
    average<AverageTranspose, decltype(type)>(g, divisor, values.data, output, limits_);
  });
}

}  // namespace torchpool::cuda
