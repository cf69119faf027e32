// Max and min pooling.
#include "cpu/cpu_kernels.h"
#include "cpu/maxima.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {
namespace {

// Returns false, having done nothing, if the taps do not fit 16 bits or no such kernel pays.
bool max_pool_packed(DType dtype, Extremum extremum, const Operands& operands) {
  const PackedMaxWithTaps reduction(integer_order(dtype, extremum));
  if (!operands.geometry.index_taps && fits_one_pass(operands)) {
    reduce_in_one_pass(reduction, operands);
    return true;
  }
  return (operands.is_planar() || operands.geometry.inner >= reduction.kLanes) &&
         reduce_staged(reduction, operands);
}

}  // namespace

void CpuKernels::max_pool(const Geometry& g, DType dtype, Extremum extremum, Source input,
                          void* output, void* taps) const {
  Operands operands(g, /*transposed=*/false, input, output);
  operands.output_taps = taps;
  if (max_pool_in_strips(dtype, extremum, operands)) return;
  if (taps == nullptr) return max_pool_values(dtype, extremum, operands);
  if (!is_floating(dtype) || (g.index_taps && g.input_volume() > kMaxIndexedVolume)) {
    return max_pool_scalar(g, dtype, extremum, input, output, taps);
  }
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    if (kIs16BitFloat<T> && max_pool_packed(dtype, extremum, operands)) return;
    reduce(MaxWithTaps<T>(float_order<T>(extremum)), operands);
  });
}

}  // namespace torchpool::cpu
