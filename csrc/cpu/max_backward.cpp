// The gradient of max pooling.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {

void CpuKernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                              void* output) const {
  // Asking each window that holds an element beats scattering only while there are few of them.

  double windows = 1, outputs_per_input = 1;
  for (const Axis& axis : g.axes) {
    windows *= Mapping(axis, /*transposed=*/true).longest();
    outputs_per_input *= static_cast<double>(axis.output) / axis.input;
  }
  // With both dilation and stride, neighbours along W lie in windows far apart.
  const Axis& w = g.axes[kAxes - 1];
  const bool needs_gathers = g.inner == 1 && w.dilation > 1 && w.stride > 1;
  if (g.index_taps || needs_gathers || windows > kMaxUnrolledTerms ||
      outputs_per_input < 1.0 / 32) {
    return scatter_by_address(g, dtype, values, taps, output);
  }
  with_float_type(dtype, [&](auto element) {
    reduce(SumOfChosen<decltype(element)>{}, {g, /*transposed=*/true},
           {{values, 1, 0, g.inner}, output, static_cast<const uint8_t*>(taps)});
  });
}

}  // namespace torchpool::cpu
