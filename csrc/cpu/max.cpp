// Max and min pooling.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {

void CpuKernels::max_pool(const Geometry& g, DType dtype, Extremum extremum, Source input,
                          void* output, void* taps) const {
  if (taps == nullptr) return max_pool_values(g, dtype, extremum, input, output);
  if (!is_floating(dtype) || (g.index_taps && g.input_volume() > kMaxIndexedVolume)) {
    return max_pool_scalar(g, dtype, extremum, input, output, taps);
  }
  with_float_type(dtype, [&](auto element) {
    using Bits = Unsigned<sizeof(Math<decltype(element)>)>;
    const Bits sign = ~(~Bits{0} >> 1);
    reduce(MaxWithTaps<decltype(element)>({extremum == Extremum::Min ? sign : 0}), {g},
           {input, output, nullptr, taps});
  });
}

}  // namespace torchpool::cpu
