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

Tensor unpool(const Tensor& values, const Tensor& indices, c10::SymIntArrayRef output_size,
              int64_t dim, bool channels_last);
Tensor unpool_transpose(const Tensor& input, const Tensor& indices, int64_t rank, int64_t dim,
                        bool channels_last);

// The result is contiguous, except that dimension `innermost` comes last in memory.
Tensor dilate(const Tensor& input, c10::SymIntArrayRef strides, const at::Scalar& value,
              std::optional<int64_t> innermost);

}  // namespace torchpool::ops
