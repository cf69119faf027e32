#include "cuda/kernels/average.cuh"
#include "cuda/kernels/masked.cuh"

namespace torchpool {
using namespace cuda;

void Kernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input, Mask mask,
                       void* output) const {
  const auto run = [&](auto type) {
    using T = decltype(type);
    if (mask.data != nullptr) {
      reduce(Average<T, T>(input.data, output, divisor), g, mask);
    } else if (const std::optional<Slice> slice = as_slice(g, input)) {
      reduce(Average<T, T>(input.data, output, fixed_if_uniform(g, divisor)), *slice);
    } else {
      average<Average, T>(g, divisor, input.data, output);
    }
  };
  with_float_type(dtype, run);
  with_integer_type(dtype, run);
}

}  // namespace torchpool
