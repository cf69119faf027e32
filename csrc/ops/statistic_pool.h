// Pooling by any statistic of csrc/reductions, and the gradients of global ones.
#pragma once

#include <cmath>

#include "ops/avg_pool.h"
#include "reductions/statistics.h"

namespace torchpool::ops {

inline at::ScalarType statistic_type(const Tensor& input) {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

// The operands are those of a Formula, after its place. Returns a tensor, or a tuple of two.
template <template <class> class Listed, class... Operands>
auto statistic_pool(const Tensor& input, const OptionalMask& mask, const WindowArguments& arguments,
                    Operands... operands) {
  using S = Listed<ScalarLanes<float>>;
  PoolingCall call(input, mask, Types::Floats, arguments);
  constexpr int kPlace = Statistics::place_of<Listed>();
  const Formula formula{kPlace, operands...};
  if constexpr (S::kParameter != nullptr) {
    TORCH_CHECK_VALUE(std::isfinite(formula.number), S::kParameter, " must be finite, got ",
                      formula.number);
  }
  const Tensor first = call.allocate(statistic_type(input));
  const Tensor second = S::kResults > 1 ? call.allocate(statistic_type(input)) : Tensor();
  call.run(first, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    TORCH_CHECK_VALUE(!S::kIsGlobalOnly || g.is_global(), "this statistic needs global windows");
    kernels.statistic_pool(g, dtype, formula, call.windows.layout().dense(input).const_data_ptr(),
                           bytes, first.mutable_data_ptr(), data_or_null(second));
  });
  if constexpr (S::kResults > 1) {
    return std::tuple(first, second);
  } else {
    return first;
  }
}

// The rest are no operators, but short cuts for ordinary tensors and global windows.

inline const double* learned(const Tensor& p, const Tensor& input) {
  TORCH_INTERNAL_ASSERT(p.numel() == 1 && p.device() == input.device());
  return p.const_data_ptr<double>();
}

inline auto gem_pool(const Tensor& input, const OptionalMask& mask, const Tensor& p, double eps,
                     bool needs_slope, const WindowArguments& arguments) {
  return statistic_pool<PowerMean>(input, mask, arguments, eps, learned(p, input), needs_slope);
}

// Of GeM if there is a `p`, or else of the variance if there is a `center`, or else of the mean,
// whose input is not read and may have stride 0.
inline Tensor statistic_gradient(const Tensor& input, const OptionalMask& mask, const Tensor& scale,
                                 const std::optional<Tensor>& center,
                                 const std::optional<Tensor>& shift, const std::optional<Tensor>& p,
                                 double number, const WindowArguments& arguments) {
  PoolingCall call(input, mask, Types::Floats, arguments);
  const Layout& layout = call.windows.layout();
  const int place = p        ? Gradients::place_of<PowerMeanGradient>()
                    : center ? Gradients::place_of<VarianceGradient>()
                             : Gradients::place_of<Gradient>();
  c10::SmallVector<Tensor, 4> owners;
  const auto coefficient = [&](const std::optional<Tensor>& tensor) -> const void* {
    if (!tensor) return nullptr;
    layout.check("grad_output", *tensor, statistic_type(input), input, call.windows.output_size());
    return owners.emplace_back(layout.dense(*tensor)).const_data_ptr();
  };
  Coefficients given{coefficient(scale), coefficient(center), coefficient(shift)};
  const Tensor output = layout.allocate(input.sym_sizes(), input.options());
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    if (mask && center && !p) {
      const Tensor ones = call.mask_bytes.to(statistic_type(input));
      given.counts = owners.emplace_back(avg_pool(ones, arguments, false, 1)).const_data_ptr();
    }
    kernels.statistic_gradient(g, dtype, {place, number, p ? learned(*p, input) : nullptr}, given,
                               center ? layout.dense(input).const_data_ptr() : nullptr, bytes,
                               output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
