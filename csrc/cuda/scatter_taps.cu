#include "cuda/backend.h"
#include "cuda/reduce.cuh"
#include "cuda/scatter_kernel.cuh"

namespace torchpool::cuda {

void CudaKernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                               void* output) const {
  with_float_type(dtype, [&](auto type) {
    reduce(Scatter<decltype(type)>(values, output, taps, g.index_taps), simplified(g), limits_);
  });
}

}  // namespace torchpool::cuda
