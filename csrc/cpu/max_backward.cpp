// The gradient of max pooling.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {

void CpuKernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                              void* output) const {
  // Asking each window that holds an element beats scattering only while there are few of them.
  constexpr double kMaxWindowsPerElement = 9;
  double windows = 1, outputs_per_input = 1;
  for (const Axis& axis : g.axes) {
    windows *= Mapping(axis, /*transposed=*/true).longest();
    outputs_per_input *= static_cast<double>(axis.output) / axis.input;
  }
  if (g.index_taps || windows > kMaxWindowsPerElement || outputs_per_input < 1.0 / 32) {
    return scatter_by_address(g, dtype, values, taps, output);
  }
  with_float_type(dtype, [&](auto element) {
    reduce(SumOfChosen<decltype(element)>{}, {g, /*transposed=*/true},
           {{values, 1, 0, g.inner}, output, static_cast<const uint8_t*>(taps)});
  });
}

}  // namespace torchpool::cpu
