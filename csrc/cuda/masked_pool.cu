#include "cuda/backend.h"
#include "cuda/masked_reductions.cuh"

namespace torchpool::cuda {

void CudaKernels::masked_max_pool(const Geometry& g, DType dtype, Extremum extremum,
                                  const void* input, Mask mask, void* output, void* taps) const {
  with_order(dtype, extremum, [&](auto type, auto flip) {
    reduce_masked<MaskedMaximum<decltype(type)>>(g, mask, limits_, input, output, taps,
                                                 g.index_taps, flip);
  });
}

void CudaKernels::masked_avg_pool(const Geometry& g, DType dtype, Divisor divisor,
                                  const void* input, Mask mask, void* output) const {
  const auto run = [&](auto type) {
    reduce_masked<MaskedAverage<decltype(type)>>(g, mask, limits_, input, output, divisor);
  };
  with_float_type(dtype, run);
  with_integer_type(dtype, run);
}

}  // namespace torchpool::cuda
