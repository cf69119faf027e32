#include "cuda/kernels/average.cuh"

namespace torchpool {
using namespace cuda;

void Kernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                 void* output) const {
  with_float_type(dtype, [&](auto type) {
    average<AverageTranspose, decltype(type)>(g, divisor, values.data, output);
  });
}

}  // namespace torchpool
