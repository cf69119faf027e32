// Max and min pooling, and the operators on taps that their derivatives are made of.
#pragma once

#include "ops/pooling_call.h"

namespace torchpool::ops {

inline std::tuple<Tensor, Tensor> extreme_pool(const Tensor& input, const OptionalMask& mask,
                                               const WindowArguments& arguments, bool minimum,
                                               Winners winners) {
  PoolingCall call(input, mask, Types::NumbersAndBool, arguments, winners);
  const Tensor output = call.allocate(input.scalar_type()), taps = call.allocate_winners();
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    const auto [owner, source] =
        call.windows.layout().source(input, kernels, g, bytes, /*is_input=*/true);
    kernels.max_pool(g, dtype, minimum ? Extremum::Min : Extremum::Max, source, bytes,
                     output.mutable_data_ptr(), data_or_null(taps));
  });
  return {output, taps};
}

inline Tensor max_pool(const Tensor& input, const WindowArguments& arguments, bool minimum) {
  return std::get<0>(extreme_pool(input, std::nullopt, arguments, minimum, Winners::None));
}

inline auto max_pool_with_taps(const Tensor& input, const WindowArguments& arguments,
                               bool minimum) {
  return extreme_pool(input, std::nullopt, arguments, minimum, Winners::Taps);
}

inline auto masked_max_pool(const Tensor& input, const Tensor& mask,
                            const WindowArguments& arguments, bool minimum) {
  return extreme_pool(input, mask, arguments, minimum, Winners::Taps);
}

inline Tensor scatter_winners(const Tensor& values, const Tensor& taps,
                              c10::SymIntArrayRef input_size, const WindowArguments& arguments,
                              Winners winners) {
  const Windows windows(values, arguments, input_size);
  check_type("grad_output", values, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  layout.check("taps", taps, windows.tap_type(winners), values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    kernels.scatter_taps(windows.geometry(values, winners), dtype_of(values),
                         layout.dense(values).const_data_ptr(), layout.dense(taps).const_data_ptr(),
                         output.mutable_data_ptr());
  });
  return output;
}

inline Tensor scatter_taps(const Tensor& values, const Tensor& taps, c10::SymIntArrayRef input_size,
                           const WindowArguments& arguments) {
  return scatter_winners(values, taps, input_size, arguments, Winners::Taps);
}

inline Tensor gather_taps(const Tensor& input, const Tensor& taps,
                          const WindowArguments& arguments) {
  PoolingCall call(input, std::nullopt, Types::Floats, arguments, Winners::Taps);
  const Layout& layout = call.windows.layout();
  layout.check("taps", taps, call.windows.tap_type(), input, call.windows.output_size());
  const Tensor output = call.allocate(input.scalar_type());
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask) {
    kernels.gather_taps(g, dtype, layout.dense(input).const_data_ptr(),
                        layout.dense(taps).const_data_ptr(), output.mutable_data_ptr());
  });
  return output;
}

inline Tensor taps_to_indices(const Tensor& taps, c10::SymIntArrayRef input_size,
                              const WindowArguments& arguments) {
  const Windows windows(taps, arguments, input_size);
  const Layout& layout = windows.layout();
  layout.check("taps", taps, windows.tap_type(), taps, windows.output_size());
  const Tensor indices = layout.allocate(taps, windows.output_size(), at::kLong);
  launch(taps, indices, [&](const Kernels& kernels) {
    if (taps.scalar_type() == at::kLong) {
      indices.copy_(taps);
    } else {
      kernels.taps_to_indices(windows.geometry(taps), layout.dense(taps).const_data_ptr<uint8_t>(),
                              indices.mutable_data_ptr<int64_t>());
    }
  });
  return indices;
}

}  // namespace torchpool::ops
