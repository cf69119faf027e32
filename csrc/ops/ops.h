// The operators. Each checks its arguments, allocates its results and, unless they are meta
// tensors, runs a kernel. Sizes are symbolic, so the same body is also the fake kernel.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

// The arguments that place windows on a tensor; see `Windows`. Schemas cannot hold a struct.
#define TORCHPOOL_WINDOWS_SCHEMA                                                             \
  "int dim, str mode, SymInt[] size, SymInt[] stride, SymInt[] padding, SymInt[] dilation, " \
  "bool channels_last"
#define TORCHPOOL_WINDOWS_PARAMETERS                                                        \
  int64_t dim, std::string_view mode, c10::SymIntArrayRef size, c10::SymIntArrayRef stride, \
      c10::SymIntArrayRef padding, c10::SymIntArrayRef dilation, bool channels_last
#define TORCHPOOL_WINDOWS_ARGUMENTS dim, mode, size, stride, padding, dilation, channels_last

namespace torchpool::ops {

using at::Tensor;

class Windows;
// No operator. A `tap_type` of int64 suits any windows.
std::tuple<Tensor, Tensor> extreme_pool(const Tensor& input, const Windows& windows, bool minimum,
                                        std::optional<at::ScalarType> tap_type);

Tensor max_pool(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, bool minimum);
std::tuple<Tensor, Tensor> max_pool_with_taps(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS,
                                              bool minimum);
Tensor scatter_taps(const Tensor& values, const Tensor& taps, c10::SymIntArrayRef input_size,
                    TORCHPOOL_WINDOWS_PARAMETERS);
Tensor gather_taps(const Tensor& input, const Tensor& taps, TORCHPOOL_WINDOWS_PARAMETERS);
Tensor taps_to_indices(const Tensor& taps, c10::SymIntArrayRef input_size,
                       TORCHPOOL_WINDOWS_PARAMETERS);

Tensor avg_pool(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, bool count_include_pad,
                std::optional<int64_t> divisor_override);
Tensor avg_pool_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                          TORCHPOOL_WINDOWS_PARAMETERS, bool count_include_pad,
                          std::optional<int64_t> divisor_override);

// `mask` is of type bool, has the input's number of dimensions, and broadcasts to it.
using OptionalMask = std::optional<Tensor>;
std::tuple<Tensor, Tensor> masked_max_pool(const Tensor& input, const Tensor& mask,
                                           TORCHPOOL_WINDOWS_PARAMETERS, bool minimum);
Tensor masked_avg_pool(const Tensor& input, const Tensor& mask, TORCHPOOL_WINDOWS_PARAMETERS,
                       bool count_include_pad, std::optional<int64_t> divisor_override);
Tensor median_pool(const Tensor& input, const OptionalMask& mask, TORCHPOOL_WINDOWS_PARAMETERS);
std::tuple<Tensor, Tensor> median_pool_with_taps(const Tensor& input, const OptionalMask& mask,
                                                 TORCHPOOL_WINDOWS_PARAMETERS);
// Statistics are float32 or, for a float64 input, float64.
std::tuple<Tensor, Tensor> var_mean_pool(const Tensor& input, const OptionalMask& mask,
                                         TORCHPOOL_WINDOWS_PARAMETERS, double correction);

// These two are no operators, but short cuts for ordinary tensors and global windows. Their
// arguments are those of the Kernels. An input whose values are not needed may have stride 0.
std::tuple<Tensor, Tensor> gem_pool(const Tensor& input, const OptionalMask& mask, const Tensor& p,
                                    double eps, bool needs_slope, TORCHPOOL_WINDOWS_PARAMETERS);
// `option` is GeM's eps, or the variance's correction.
Tensor statistic_gradient(const Tensor& input, const OptionalMask& mask, const Tensor& scale,
                          const std::optional<Tensor>& center, const std::optional<Tensor>& shift,
                          const std::optional<Tensor>& p, double option,
                          TORCHPOOL_WINDOWS_PARAMETERS);

// The input with its padding filled in, so that the same windows need none.
Tensor pad(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, std::string_view padding_mode);
Tensor pad_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                     TORCHPOOL_WINDOWS_PARAMETERS, std::string_view padding_mode);

Tensor unpool(const Tensor& values, const Tensor& indices, c10::SymIntArrayRef output_size,
              int64_t dim, bool channels_last);
// The same, for an `output_size` that is a guess: each index must lie in its own window.
Tensor unpool_windows(const Tensor& values, const Tensor& indices, c10::SymIntArrayRef output_size,
                      TORCHPOOL_WINDOWS_PARAMETERS);
Tensor unpool_transpose(const Tensor& input, const Tensor& indices, int64_t rank, int64_t dim,
                        bool channels_last);

// The result is contiguous, except that dimension `innermost` comes last in memory.
Tensor dilate(const Tensor& input, c10::SymIntArrayRef strides, const at::Scalar& value,
              std::optional<int64_t> innermost);

}  // namespace torchpool::ops
