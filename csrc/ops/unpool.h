// Unpooling by flat index, and its transpose.
#pragma once

#include <c10/util/accumulate.h>

#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {

inline int64_t volume(c10::SymIntArrayRef sizes) {
  return c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(sizes));
}

// Moves `operand` by `indices` into a result with these pooled sizes.
template <class Kernel>
Tensor move_by_index(Kernel kernel, const Layout& layout, const Tensor& operand,
                     const Tensor& indices, c10::SymIntArrayRef unpooled_size,
                     c10::SymIntArrayRef result_size) {
  check_type("input", operand, Types::NumbersAndBool);
  for (const c10::SymInt& length : layout.pooled_sizes(indices)) {
    check_range("each pooled length of input", length, 1);
  }
  for (const c10::SymInt& length : unpooled_size) {
    check_range("output_size or, by default, the output length", length, 1);
  }
  const Tensor result = layout.allocate(operand, result_size, operand.scalar_type());
  launch(operand, result, [&](const Kernels& kernels) {
    const UnpoolGeometry g{layout.outer(operand), volume(layout.pooled_sizes(indices)),
                           volume(unpooled_size), layout.inner(operand)};
    const bool in_range = (kernels.*kernel)(
        g, static_cast<int>(operand.element_size()), layout.dense(operand).const_data_ptr(),
        layout.dense(indices).const_data_ptr<int64_t>(), result.mutable_data_ptr());
    TORCH_CHECK_VALUE(in_range, "indices must be between -1 and ", g.unpooled - 1,
                      " for an output_size of ", unpooled_size, ", got values from ",
                      indices.min().item<int64_t>(), " to ", indices.max().item<int64_t>());
  });
  return result;
}

inline Tensor unpool(const Tensor& values, const Tensor& indices, c10::SymIntArrayRef output_size,
                     int64_t dim, bool channels_last) {
  const Layout layout(values, dim, static_cast<int64_t>(output_size.size()), channels_last);
  layout.check("indices", indices, at::kLong, values, layout.pooled_sizes(values));
  return move_by_index(&Kernels::unpool, layout, values, indices, output_size, output_size);
}

// The same, for an `output_size` that is a guess: each index must lie in its own window.
inline Tensor unpool_windows(const Tensor& values, const Tensor& indices,
                             c10::SymIntArrayRef output_size, const WindowArguments& arguments) {
  const Tensor result =
      unpool(values, indices, output_size, arguments.dim, arguments.channels_last);
  TORCH_CHECK_VALUE(Windows(values, arguments, output_size).hold(indices),
                    "an index lies outside its own window in an output of size ", output_size,
                    ", so pooling had another size. Pass that as output_size");
  return result;
}

inline Tensor unpool_transpose(const Tensor& input, const Tensor& indices, int64_t rank,
                               int64_t dim, bool channels_last) {
  const Layout layout(input, dim, rank, channels_last);
  TORCH_CHECK_VALUE(indices.dim() == input.dim(), "indices must have ", input.dim(),
                    " dimensions, got shape ", indices.sym_sizes());
  layout.check("indices", indices, at::kLong, input, layout.pooled_sizes(indices));
  return move_by_index(&Kernels::unpool_transpose, layout, input, indices,
                       layout.pooled_sizes(input), layout.pooled_sizes(indices));
}

}  // namespace torchpool::ops
