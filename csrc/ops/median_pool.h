// Median pooling. Its derivatives are those of the maximum.
#pragma once

#include "ops/pooling_call.h"

namespace torchpool::ops {

inline std::tuple<Tensor, Tensor> medians(const Tensor& input, const OptionalMask& mask,
                                          const WindowArguments& arguments, Winners winners) {
  TORCH_CHECK_VALUE(arguments.mode != "adaptive",
                    "a median needs sliding windows, got mode adaptive");
  PoolingCall call(input, mask, Types::NumbersAndBool, arguments, winners);
  const Tensor output = call.allocate(input.scalar_type()), taps = call.allocate_winners();
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    kernels.quantile_pool(g, dtype, {0.5}, {}, call.windows.layout().dense(input).const_data_ptr(),
                          bytes, output.mutable_data_ptr(), data_or_null(taps));
  });
  return {output, taps};
}

inline Tensor median_pool(const Tensor& input, const OptionalMask& mask,
                          const WindowArguments& arguments) {
  return std::get<0>(medians(input, mask, arguments, Winners::None));
}

inline auto median_pool_with_taps(const Tensor& input, const OptionalMask& mask,
                                  const WindowArguments& arguments) {
  return medians(input, mask, arguments, Winners::Taps);
}

}  // namespace torchpool::ops
