// Whether a call may skip the dispatcher's layers, and whether autograd has to hear of it.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/backend.h"

namespace torchpool::ops {

inline bool has_ordinary_keys(c10::DispatchKeySet keys) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kOrdinary{
      Key::CPU,         Key::CUDA,         Key::AutogradCPU,     Key::AutogradCUDA,
      Key::AutocastCPU, Key::AutocastCUDA, Key::ADInplaceOrView, Key::BackendSelect};
  return kOrdinary.isSupersetOf(keys);
}

// A plain tensor on a device that has our kernels, with no tracer, transform or mode waiting to see
// what is done to it.
inline bool is_ordinary(const at::Tensor& tensor) {
  return has_ordinary_keys(tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_) &&
         has_kernels(tensor.device());
}

// Python's record of the dual level is not kept up while a graph is compiled.
inline bool has_tangent(const at::Tensor& tensor) {
  return tensor._fw_grad(/*level=*/0).defined();
}

// In either mode.
inline bool is_differentiated(const at::Tensor& tensor) {
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) || has_tangent(tensor);
}

}  // namespace torchpool::ops
