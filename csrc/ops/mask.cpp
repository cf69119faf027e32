#include "ops/mask.h"

#include "ops/checks.h"

namespace torchpool::ops {

void check_mask(const std::optional<at::Tensor>& mask, const at::Tensor& input) {
  if (!mask) return;
  TORCH_CHECK_TYPE(mask->scalar_type() == at::kBool, "mask must have type torch.bool, got ",
                   name_of(mask->scalar_type()));
  TORCH_CHECK_VALUE(mask->device() == input.device(), "mask must be on ", input.device(), ", got ",
                    mask->device());
  bool broadcasts = mask->dim() == input.dim();
  for (int64_t d = 0; broadcasts && d < input.dim(); ++d) {
    broadcasts = TORCH_STATICALLY_KNOWN_TRUE(mask->sym_size(d).sym_eq(1)) ||
                 mask->sym_size(d).sym_eq(input.sym_size(d)).expect_true(__FILE__, __LINE__);
  }
  TORCH_CHECK_VALUE(broadcasts, "mask must have the input's length or 1 in each dimension, got ",
                    mask->sym_sizes(), " for an input of shape ", input.sym_sizes());
  check_storage("mask", *mask);
}

std::pair<at::Tensor, Mask> mask_for_kernels(const std::optional<at::Tensor>& mask,
                                             const at::Tensor& input, const Layout& layout) {
  if (!mask) return {};
  at::DimVector sizes(input.sizes()), strides(mask->strides());
  for (int64_t d = 0; d < input.dim(); ++d) strides[d] *= mask->size(d) > 1;
  const auto is_shared = [&](int64_t place) {
    return input.numel() <= kMaxSharedMask && strides[layout.dim_at(place)] == 0;
  };
  Mask result;
  for (int64_t place = layout.first_pooled_place() - 1; place >= 0 && is_shared(place); --place) {
    result.repeats *= std::exchange(sizes[layout.dim_at(place)], 1);
  }
  result.has_channels = layout.inner(input) == 1;
  for (int64_t place = layout.first_inner_place(); place < input.dim(); ++place) {
    result.has_channels |= !is_shared(place);
  }
  for (int64_t place = layout.first_inner_place(); place < input.dim(); ++place) {
    if (!result.has_channels) sizes[layout.dim_at(place)] = 1;
  }
  const at::Tensor bytes = layout.dense(mask->as_strided(sizes, strides));
  result.data = static_cast<const uint8_t*>(bytes.const_data_ptr());
  return {bytes, result};
}

}  // namespace torchpool::ops
