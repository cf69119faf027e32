// The weighted sum of each sliding window, and its transpose. Python makes averages of them.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {

// Those of the first pooled axis, then those of the next.
using WeightList = c10::ArrayRef<double>;

inline void check_weights(WeightList weights, const WindowArguments& arguments) {
  TORCH_CHECK_VALUE(arguments.mode != "adaptive", "weights need sliding windows");
  c10::SymInt taps = 0;
  for (const c10::SymInt& kernel : arguments.size) taps += kernel;
  TORCH_CHECK_VALUE(taps == static_cast<int64_t>(weights.size()), "weights must have ", taps,
                    " elements for kernel_size ", arguments.size, ", got ", weights.size());
}

inline void sum_weighted(const Windows& windows, size_t rank, WeightList list, bool transposed,
                         const Tensor& source, const Tensor& result) {
  launch(source, result, [&](const Kernels& kernels) {
    const Geometry g = windows.geometry(source);
    // A weight that is too small for the arithmetic is 0 for every kernel.
    std::vector<double> kept = list.vec();
    for (double& weight : kept) {
      const bool is_narrow = source.scalar_type() != at::kDouble;
      if (is_narrow && std::abs(weight) < std::numeric_limits<float>::min()) weight = 0;
    }
    Weights weights;
    const double* next = kept.data();
    for (size_t a = kAxes - rank; a < kAxes; next += g.axes[a++].kernel) {
      g.axes[a].kernel == 1 ? void(weights.scale *= *next) : void(weights.axes[a] = next);
    }
    kernels.weighted_pool(g, dtype_of(source), weights, transposed,
                          windows.layout().dense(source).const_data_ptr(),
                          result.mutable_data_ptr());
  });
}

inline Tensor weighted_pool(const Tensor& input, const WindowArguments& arguments,
                            WeightList weights) {
  const Windows windows(input, arguments);
  check_weights(weights, arguments);
  check_type("input", input, Types::Floats);
  const Tensor output =
      windows.layout().allocate(input, windows.output_size(), input.scalar_type());
  sum_weighted(windows, arguments.size.size(), weights, /*transposed=*/false, input, output);
  return output;
}

inline Tensor weighted_pool_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                                      const WindowArguments& arguments, WeightList weights) {
  const Windows windows(values, arguments, input_size);
  check_weights(weights, arguments);
  check_type("grad_output", values, Types::Floats);
  const Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  sum_weighted(windows, input_size.size(), weights, /*transposed=*/true, values, output);
  return output;
}

}  // namespace torchpool::ops
