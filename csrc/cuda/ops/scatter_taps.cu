#include "cuda/kernels/reduce.cuh"
#include "cuda/kernels/scatter_kernel.cuh"

namespace torchpool {
using namespace cuda;

void Kernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                           void* output) const {
  with_float_type(dtype, [&](auto type) {
    reduce(Scatter<decltype(type)>(values, output, taps, g.index_taps), simplified(g));
  });
}

}  // namespace torchpool
