#include "ops/pooling_call.h"

namespace torchpool::ops {

PoolingCall::PoolingCall(const Tensor& input, const OptionalMask& mask, Types types,
                         const WindowArguments& arguments, Winners winners)
    : windows(input, arguments), input_(input), mask_(mask), winners_(winners) {
  check_type("input", input, types);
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

Mask PoolingCall::mask_for_kernels() {
  const Layout& layout = windows.layout();
  at::DimVector sizes(input_.sizes()), strides(mask_->strides());
  for (int64_t d = 0; d < input_.dim(); ++d) strides[d] *= mask_->size(d) > 1;
  const auto is_shared = [&](int64_t place) {
    return input_.numel() <= kMaxSharedMask && strides[layout.dim_at(place)] == 0;
  };
  Mask result;
  for (int64_t place = layout.first_pooled_place() - 1; place >= 0 && is_shared(place); --place) {
    result.repeats *= std::exchange(sizes[layout.dim_at(place)], 1);
  }
  result.has_channels = layout.inner(input_) == 1;
  for (int64_t place = layout.first_inner_place(); place < input_.dim(); ++place) {
    result.has_channels |= !is_shared(place);
  }
  for (int64_t place = layout.first_inner_place(); place < input_.dim(); ++place) {
    if (!result.has_channels) sizes[layout.dim_at(place)] = 1;
  }
  mask_bytes = layout.dense(mask_->as_strided(sizes, strides));
  result.data = static_cast<const uint8_t*>(mask_bytes.const_data_ptr());
  return result;
}

}  // namespace torchpool::ops
