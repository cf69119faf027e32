// How a tensor's dimensions factor into outer x pooled x inner, and tensors in that order.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/kernels.h"

namespace torchpool::ops {

class Layout {
 public:
  // Dimensions [dim, dim + rank) of `tensor` are pooled. Memory order is dimension order, except
  // that `channels_last` moves dimension dim - 1 to the end.
  Layout(const at::Tensor& tensor, int64_t dim, int64_t rank, bool channels_last);

  c10::SymIntArrayRef pooled_sizes(const at::Tensor& tensor) const;
  int64_t outer(const at::Tensor& tensor) const;
  int64_t inner(const at::Tensor& tensor) const;

  // Requires that `operand` has this type and its data, and is `like` but for its pooled sizes.
  void check(const char* name, const at::Tensor& operand, at::ScalarType type,
             const at::Tensor& like, c10::SymIntArrayRef pooled) const;

  // An uninitialised tensor, dense in this order.
  at::Tensor allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options) const;
  // One that is `like` but for its pooled sizes and type.
  at::Tensor allocate(const at::Tensor& like, c10::SymIntArrayRef pooled,
                      at::ScalarType type) const;

  // The tensor itself if it is dense in this order, otherwise a copy that is.
  at::Tensor dense(const at::Tensor& tensor) const;

  // The tensor as a dense one in this order, or as a crop or a channel slice of one.
  std::optional<Source> as_slice(const at::Tensor& tensor) const;

  // As `dense`, but a crop or a channel slice is not copied if the kernels can read it in place.
  std::pair<at::Tensor, Source> source(const at::Tensor& tensor, const Kernels& kernels,
                                       const Geometry& geometry, Mask mask, bool is_input) const;

  // The dimension at a place in memory order, outermost first.
  int64_t dim_at(int64_t place) const;
  int64_t first_pooled_place() const { return dim_ - channels_last_; }
  int64_t first_inner_place() const { return first_pooled_place() + rank_; }

 private:
  c10::SymDimVector with_pooled(const at::Tensor& like, c10::SymIntArrayRef pooled) const;
  int64_t product(const at::Tensor& tensor, int64_t begin_place, int64_t end_place) const;
  bool is_dense(const at::Tensor& tensor) const;

  int64_t ndim_;
  int64_t dim_;
  int64_t rank_;
  bool channels_last_;
};

}  // namespace torchpool::ops
