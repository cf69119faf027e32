// A call of torch's pooling in our operators' terms, and its two passes on our kernels.
#pragma once

#include <array>

#include "ops/windows.h"
#include "switch/operators.h"

namespace torchpool::aten {

using at::Tensor;
using ops::Winners;

// It holds only 64-bit integers, so that autograd can keep it as one list.
struct Pooling {
  using PerAxis = std::array<int64_t, kAxes>;

  Family family;
  int64_t rank;  // 2 or 3. As in torch, 1d pooling is 2d pooling of one row.
  int64_t ndim;
  std::array<int64_t, kAxes + 2> shape;  // Of the input.
  PerAxis size;                          // The kernel or, if it does not slide, the output lengths.
  PerAxis stride, padding, dilation, fractional_kernel;
  std::array<int64_t, 2 * kAxes> sides;  // The padding, before and after each axis.
  int64_t ceil_mode, count_include_pad;
  int64_t divisor_override;  // Or 0.
  int64_t is_mean;           // torch would call `mean`, whose gradient never reaches the input.
  // The input's memory format, and those that torch gives the output and the input's gradient.
  int64_t input_channels_last, output_channels_last, gradient_channels_last;

  at::IntArrayRef input_shape() const { return {shape.data(), static_cast<size_t>(ndim)}; }
  at::IntArrayRef axes(const PerAxis& values) const {
    return {values.data(), static_cast<size_t>(rank)};
  }

  ops::WindowArguments windows(bool channels_last) const;
  bool windows_overlap() const {
    for (int64_t a = 0; a < rank; ++a) {
      if (dilation[a] * (size[a] - 1) >= stride[a]) return true;
    }
    return false;
  }

  // The output and, if asked of a max, its winners. These throw c10::ValueError as the operators
  // do. Only fractional pooling has `samples`, and its winners are always indices.
  std::tuple<Tensor, Tensor> forward(const Tensor& input, const Tensor& samples,
                                     Winners winners) const;
  Tensor indices_of(const Tensor& taps) const;
  bool windows_hold(const Tensor& indices) const;
  // `winners` are taps or indices, and undefined for an average.
  Tensor backward(const Tensor& grad_output, const Tensor& winners) const;
  Tensor unpool(const Tensor& input, const Tensor& indices) const;
};

}  // namespace torchpool::aten
