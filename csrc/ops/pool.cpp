// Max and average pooling, and the operators that their derivatives are made of.
#include "ops/backend.h"
#include "ops/checks.h"
#include "ops/windows.h"

namespace torchpool::ops {

std::tuple<Tensor, Tensor> extreme_pool(const Tensor& input, const Windows& windows, bool minimum,
                                        std::optional<at::ScalarType> tap_type) {
  check_type("input", input, Types::NumbersAndBool);
  const Layout& layout = windows.layout();
  const Tensor output = layout.allocate(input, windows.output_size(), input.scalar_type());
  const Tensor taps =
      tap_type ? layout.allocate(input, windows.output_size(), *tap_type) : Tensor();
  launch(input, output, [&](const Kernels& kernels) {
    Geometry g = windows.geometry(input, /*with_taps=*/false);
    g.index_taps = tap_type == at::kLong;
    const auto [owner, source] = layout.source(input, kernels, g, /*is_input=*/true);
    kernels.max_pool(g, dtype_of(input), minimum ? Extremum::Min : Extremum::Max, source,
                     output.mutable_data_ptr(), tap_type ? taps.mutable_data_ptr() : nullptr);
  });
  return {output, taps};
}

Tensor max_pool(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, bool minimum) {
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  return std::get<0>(extreme_pool(input, windows, minimum, std::nullopt));
}

std::tuple<Tensor, Tensor> max_pool_with_taps(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS,
                                              bool minimum) {
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  return extreme_pool(input, windows, minimum, windows.tap_type());
}

Tensor scatter_taps(const Tensor& values, const Tensor& taps, c10::SymIntArrayRef input_size,
                    TORCHPOOL_WINDOWS_PARAMETERS) {
  const Windows windows(values, input_size, TORCHPOOL_WINDOWS_ARGUMENTS);
  check_type("grad_output", values, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  layout.check("taps", taps, windows.tap_type(), values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    kernels.scatter_taps(windows.geometry(values, /*with_taps=*/true), dtype_of(values),
                         layout.dense(values).const_data_ptr(), layout.dense(taps).const_data_ptr(),
                         output.mutable_data_ptr());
  });
  return output;
}

Tensor gather_taps(const Tensor& input, const Tensor& taps, TORCHPOOL_WINDOWS_PARAMETERS) {
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  check_type("input", input, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("taps", taps, windows.tap_type(), input, windows.output_size());
  const Tensor output = layout.allocate(input, windows.output_size(), input.scalar_type());
  launch(input, output, [&](const Kernels& kernels) {
    kernels.gather_taps(windows.geometry(input, /*with_taps=*/true), dtype_of(input),
                        layout.dense(input).const_data_ptr(), layout.dense(taps).const_data_ptr(),
                        output.mutable_data_ptr());
  });
  return output;
}

Tensor taps_to_indices(const Tensor& taps, c10::SymIntArrayRef input_size,
                       TORCHPOOL_WINDOWS_PARAMETERS) {
  const Windows windows(taps, input_size, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Layout& layout = windows.layout();
  layout.check("taps", taps, windows.tap_type(), taps, windows.output_size());
  const Tensor indices = layout.allocate(taps, windows.output_size(), at::kLong);
  launch(taps, indices, [&](const Kernels& kernels) {
    if (taps.scalar_type() == at::kLong) {
      indices.copy_(taps);
    } else {
      kernels.taps_to_indices(windows.geometry(taps, /*with_taps=*/true),
                              layout.dense(taps).const_data_ptr<uint8_t>(),
                              indices.mutable_data_ptr<int64_t>());
    }
  });
  return indices;
}

Tensor avg_pool(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, bool count_include_pad,
                std::optional<int64_t> divisor_override) {
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Divisor divisor = checked_divisor(count_include_pad, divisor_override);
  check_type("input", input, Types::Numbers);
  const Layout& layout = windows.layout();
  const Tensor output = layout.allocate(input, windows.output_size(), input.scalar_type());
  launch(input, output, [&](const Kernels& kernels) {
    const Geometry g = windows.geometry(input, /*with_taps=*/false);
    const auto [owner, source] = layout.source(input, kernels, g, /*is_input=*/true);
    kernels.avg_pool(g, dtype_of(input), divisor, source, output.mutable_data_ptr());
  });
  return output;
}

Tensor avg_pool_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                          TORCHPOOL_WINDOWS_PARAMETERS, bool count_include_pad,
                          std::optional<int64_t> divisor_override) {
  const Windows windows(values, input_size, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Divisor divisor = checked_divisor(count_include_pad, divisor_override);
  check_type("grad_output", values, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    const Geometry g = windows.geometry(values, /*with_taps=*/false);
    const auto [owner, source] = layout.source(values, kernels, g, /*is_input=*/false);
    kernels.avg_pool_transpose(g, dtype_of(values), divisor, source, output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
