// Average pooling and its transpose.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"
#include "cpu/sums.h"

namespace torchpool::cpu {
namespace {

void average(DType dtype, Divisor divisor, Operands operands) {
  operands.divisor = fixed_if_uniform(operands.geometry, divisor);
  if (operands.transposed && operands.is_global()) return global_transpose(dtype, operands);
  if (average_in_strips(dtype, operands)) return;
  if (operands.transposed && spread_average(dtype, operands)) return;
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (fits_one_pass(operands) && (!operands.transposed || operands.divisor.fixed != 0)) {
        return reduce_in_one_pass(PackedSum<T>{}, operands);
      }
    }
    reduce(Sum<T>{}, operands);
  });
}

}  // namespace

void CpuKernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input,
                          void* output) const {
  if (!is_floating(dtype)) return avg_pool_integers(g, dtype, divisor, input, output);
  average(dtype, divisor, {g, /*transposed=*/false, input, output});
}

void CpuKernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                    void* output) const {
  average(dtype, divisor, {g, /*transposed=*/true, values, output});
}

}  // namespace torchpool::cpu
