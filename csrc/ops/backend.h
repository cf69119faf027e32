// From a tensor's device and type to what a back end calls them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "core/kernels.h"
#include "ops/checks.h"

namespace torchpool::ops {

// A device whose `kernels` are null is served by torch's operators.
void register_kernels(c10::Device device, const Kernels* kernels);
// `settle` is to register a device's kernels when they are first wanted, on whichever thread.
void on_new_device(void (*settle)(c10::Device));
bool has_kernels(c10::Device device);
const Kernels& kernels_for(const at::Tensor& tensor);

// Calls `run` with the kernels that make `result` from `operand`, if there is any work for them.
template <class Run>
void launch(const at::Tensor& operand, const at::Tensor& result, const Run& run) {
  if (result.is_meta() || result.numel() == 0) return;
  if (operand.numel() == 0) {
    result.zero_();
    return;
  }
  check_storage("input", operand);
  const c10::DeviceGuard guard(result.device());
  run(kernels_for(result));
}

// Of a tensor that has passed `check_type`.
DType dtype_of(const at::Tensor& tensor);

}  // namespace torchpool::ops
