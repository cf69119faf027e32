// The gradient of max pooling.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"
#include "cpu/sums.h"

namespace torchpool::cpu {

void CpuKernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                              void* output) const {
  Operands operands(g, /*transposed=*/true, {values, 1, 0, g.inner}, output);
  operands.source_taps = taps;
  if (operands.is_global()) return global_transpose(dtype, operands);
  if (scatter_in_strips(dtype, operands)) return;
  // Asking does not pay either where nearly all answers would be 0.
  const bool asks =
      !g.index_taps && operands.terms() <= kMostAsked && g.output_volume() >= g.input_volume() / 32;
  with_float_type(dtype, [&](auto element) {
    const SumOfChosen<decltype(element)> reduction;
    if (asks && !operands.is_planar()) return reduce_in_one_pass(reduction, operands);
    if (asks && reduce_staged(reduction, operands)) return;
    if (operands.is_planar() && !g.index_taps && scatter_staged(dtype, operands)) return;
    scatter_by_address(operands.geometry, dtype, values, taps, output);
  });
}

}  // namespace torchpool::cpu
