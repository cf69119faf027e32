// From a tensor that says which elements of an input are present to the kernels' Mask.
#pragma once

#include "ops/layout.h"

namespace torchpool::ops {

void check_mask(const std::optional<at::Tensor>& mask, const at::Tensor& input);

// The tensor owns the bytes. A mask is copied only along the dimensions that a Mask cannot share.
std::pair<at::Tensor, Mask> mask_for_kernels(const std::optional<at::Tensor>& mask,
                                             const at::Tensor& input, const Layout& layout);

}  // namespace torchpool::ops
