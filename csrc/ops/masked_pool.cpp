// The pooling that takes a mask: maximum, average, median, variance and generalised mean.
#include <cmath>

#include "ops/backend.h"
#include "ops/mask.h"
#include "ops/windows.h"

namespace torchpool::ops {
namespace {

// What all of them do around their kernel.
class MaskedCall {
 public:
  MaskedCall(const Tensor& input, const OptionalMask& mask, Types types,
             TORCHPOOL_WINDOWS_PARAMETERS)
      : windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS), input_(input), mask_(mask) {
    check_type("input", input, types);
    check_mask(mask, input);
  }

  Tensor allocate(at::ScalarType type) const {
    return windows.layout().allocate(input_, windows.output_size(), type);
  }

  at::ScalarType statistic_type() const {
    return input_.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  }

  // Calls kernel(kernels, geometry, dtype, input, mask) if there is any work for it.
  template <class Kernel>
  void run(const Tensor& result, bool with_taps, const Kernel& kernel) const {
    launch(input_, result, [&](const Kernels& kernels) {
      const auto [owner, mask] = mask_for_kernels(mask_, input_, windows.layout());
      kernel(kernels, windows.geometry(input_, with_taps), dtype_of(input_),
             windows.layout().dense(input_).const_data_ptr(), mask);
    });
  }

  const Windows windows;

 private:
  const Tensor& input_;
  const OptionalMask mask_;
};

std::tuple<Tensor, Tensor> medians(const Tensor& input, const OptionalMask& mask, bool with_taps,
                                   TORCHPOOL_WINDOWS_PARAMETERS) {
  TORCH_CHECK_VALUE(mode != "adaptive", "a median needs sliding windows, got mode adaptive");
  const MaskedCall call(input, mask, Types::NumbersAndBool, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Tensor output = call.allocate(input.scalar_type());
  const Tensor taps = with_taps ? call.allocate(call.windows.tap_type()) : Tensor();
  call.run(output, with_taps, [&](const Kernels& kernels, const auto&... operands) {
    kernels.median_pool(operands..., output.mutable_data_ptr(),
                        with_taps ? taps.mutable_data_ptr() : nullptr);
  });
  return {output, taps};
}

Power checked_power(const Tensor& p, double eps, bool needs_slope, const Tensor& input) {
  TORCH_INTERNAL_ASSERT(p.numel() == 1 && p.device() == input.device());
  return {p.const_data_ptr<double>(), eps, needs_slope};
}

}  // namespace

std::tuple<Tensor, Tensor> masked_max_pool(const Tensor& input, const Tensor& mask,
                                           TORCHPOOL_WINDOWS_PARAMETERS, bool minimum) {
  const MaskedCall call(input, mask, Types::NumbersAndBool, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Tensor output = call.allocate(input.scalar_type());
  const Tensor taps = call.allocate(call.windows.tap_type());
  call.run(output, /*with_taps=*/true,
           [&](const Kernels& kernels, const Geometry& g, DType dtype, auto... operands) {
             kernels.masked_max_pool(g, dtype, minimum ? Extremum::Min : Extremum::Max, operands...,
                                     output.mutable_data_ptr(), taps.mutable_data_ptr());
           });
  return {output, taps};
}

Tensor masked_avg_pool(const Tensor& input, const Tensor& mask, TORCHPOOL_WINDOWS_PARAMETERS,
                       bool count_include_pad, std::optional<int64_t> divisor_override) {
  const MaskedCall call(input, mask, Types::Numbers, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Divisor divisor = checked_divisor(count_include_pad, divisor_override);
  const Tensor output = call.allocate(input.scalar_type());
  call.run(output, /*with_taps=*/false,
           [&](const Kernels& kernels, const Geometry& g, DType dtype, auto... operands) {
             kernels.masked_avg_pool(g, dtype, divisor, operands..., output.mutable_data_ptr());
           });
  return output;
}

Tensor median_pool(const Tensor& input, const OptionalMask& mask, TORCHPOOL_WINDOWS_PARAMETERS) {
  return std::get<0>(medians(input, mask, /*with_taps=*/false, TORCHPOOL_WINDOWS_ARGUMENTS));
}

std::tuple<Tensor, Tensor> median_pool_with_taps(const Tensor& input, const OptionalMask& mask,
                                                 TORCHPOOL_WINDOWS_PARAMETERS) {
  return medians(input, mask, /*with_taps=*/true, TORCHPOOL_WINDOWS_ARGUMENTS);
}

std::tuple<Tensor, Tensor> var_mean_pool(const Tensor& input, const OptionalMask& mask,
                                         TORCHPOOL_WINDOWS_PARAMETERS, double correction) {
  const MaskedCall call(input, mask, Types::Floats, TORCHPOOL_WINDOWS_ARGUMENTS);
  TORCH_CHECK_VALUE(std::isfinite(correction), "correction must be finite, got ", correction);
  const Tensor variance = call.allocate(call.statistic_type());
  const Tensor mean = call.allocate(call.statistic_type());
  call.run(mean, /*with_taps=*/false,
           [&](const Kernels& kernels, const Geometry& g, DType dtype, auto... operands) {
             kernels.var_mean_pool(g, dtype, correction, operands..., variance.mutable_data_ptr(),
                                   mean.mutable_data_ptr());
           });
  return {variance, mean};
}

std::tuple<Tensor, Tensor> gem_pool(const Tensor& input, const OptionalMask& mask, const Tensor& p,
                                    double eps, bool needs_slope, TORCHPOOL_WINDOWS_PARAMETERS) {
  const MaskedCall call(input, mask, Types::Floats, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Tensor mean = call.allocate(call.statistic_type());
  const Tensor slope = call.allocate(call.statistic_type());
  call.run(mean, /*with_taps=*/false,
           [&](const Kernels& kernels, const Geometry& g, DType dtype, auto... operands) {
             kernels.gem_pool(g, dtype, checked_power(p, eps, needs_slope, input), operands...,
                              mean.mutable_data_ptr(), slope.mutable_data_ptr());
           });
  return {mean, slope};
}

Tensor statistic_gradient(const Tensor& input, const OptionalMask& mask, const Tensor& scale,
                          const std::optional<Tensor>& center, const std::optional<Tensor>& shift,
                          const std::optional<Tensor>& p, double option,
                          TORCHPOOL_WINDOWS_PARAMETERS) {
  const MaskedCall call(input, mask, Types::Floats, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Layout& layout = call.windows.layout();
  c10::SmallVector<Tensor, 3> owners;
  const auto coefficient = [&](const std::optional<Tensor>& tensor) -> const void* {
    if (!tensor) return nullptr;
    layout.check("grad_output", *tensor, call.statistic_type(), input, call.windows.output_size());
    return owners.emplace_back(layout.dense(*tensor)).const_data_ptr();
  };
  StatisticGradient gradient{coefficient(scale), coefficient(center), coefficient(shift)};
  const bool is_variance = center && !p;
  if (is_variance) gradient.correction = option;
  if (p) gradient.power = checked_power(*p, option, /*needs_slope=*/false, input);
  const Tensor output = layout.allocate(input.sym_sizes(), input.options());
  launch(input, output, [&](const Kernels& kernels) {
    const auto [owner, bytes] = mask_for_kernels(mask, input, layout);
    if (is_variance && mask) {
      const Tensor ones = owner.to(call.statistic_type());
      const Tensor counts = avg_pool(ones, TORCHPOOL_WINDOWS_ARGUMENTS, false, 1);
      gradient.counts = owners.emplace_back(counts).const_data_ptr();
    }
    kernels.statistic_gradient(call.windows.geometry(input, /*with_taps=*/false), dtype_of(input),
                               gradient, center ? layout.dense(input).const_data_ptr() : nullptr,
                               bytes, output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
