// Average pooling, and its transpose.
#pragma once

#include "ops/pooling_call.h"

namespace torchpool::ops {

inline Divisor checked_divisor(bool count_include_pad, std::optional<int64_t> divisor_override) {
  TORCH_CHECK_VALUE(divisor_override != 0, "divisor_override must be None or not 0, got 0");
  return {divisor_override.value_or(0), count_include_pad};
}

inline Tensor average(const Tensor& input, const OptionalMask& mask,
                      const WindowArguments& arguments, Divisor divisor) {
  PoolingCall call(input, mask, Types::Numbers, arguments);
  const Tensor output = call.allocate(input.scalar_type());
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    const auto [owner, source] =
        call.windows.layout().source(input, kernels, g, bytes, /*is_input=*/true);
    kernels.avg_pool(g, dtype, divisor, source, bytes, output.mutable_data_ptr());
  });
  return output;
}

inline Tensor avg_pool(const Tensor& input, const WindowArguments& arguments,
                       bool count_include_pad, std::optional<int64_t> divisor_override) {
  return average(input, std::nullopt, arguments,
                 checked_divisor(count_include_pad, divisor_override));
}

inline Tensor masked_avg_pool(const Tensor& input, const Tensor& mask,
                              const WindowArguments& arguments, bool count_include_pad,
                              std::optional<int64_t> divisor_override) {
  return average(input, mask, arguments, checked_divisor(count_include_pad, divisor_override));
}

inline Tensor avg_pool_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                                 const WindowArguments& arguments, bool count_include_pad,
                                 std::optional<int64_t> divisor_override) {
  const Windows windows(values, arguments, input_size);
  const Divisor divisor = checked_divisor(count_include_pad, divisor_override);
  check_type("grad_output", values, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    const Geometry g = windows.geometry(values);
    const auto [owner, source] = layout.source(values, kernels, g, {}, /*is_input=*/false);
    kernels.avg_pool_transpose(g, dtype_of(values), divisor, source, output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
