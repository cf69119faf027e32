#include "ops/backend.h"

#include <array>
#include <atomic>

namespace torchpool::ops {
namespace {

using Slot = std::atomic<const Kernels*>;

Slot cpu_kernels;
// A build can have code for some of a machine's GPUs and not for others.
std::array<Slot, std::numeric_limits<c10::DeviceIndex>::max() + 1> gpu_kernels;

Slot* slot_of(c10::Device device) {
  if (device.is_cuda() && device.has_index()) return &gpu_kernels[device.index()];
  return device.is_cpu() ? &cpu_kernels : nullptr;
}

}  // namespace

void register_kernels(c10::Device device, const Kernels* kernels) {
  Slot* const slot = slot_of(device);
  TORCH_CHECK_VALUE(slot != nullptr, "device must be the CPU or one GPU, got ", device);
  *slot = kernels;
}

bool has_kernels(c10::Device device) {
  const Slot* const slot = slot_of(device);
  return slot != nullptr && *slot != nullptr;
}

const Kernels& kernels_for(const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(has_kernels(tensor.device()));
  return **slot_of(tensor.device());
}

DType dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
      // clang-format off
    case at::kFloat: return DType::Float32;
    case at::kDouble: return DType::Float64;
    case at::kHalf: return DType::Float16;
    case at::kBFloat16: return DType::BFloat16;
    case at::kBool: return DType::Bool;
    case at::kByte: return DType::UInt8;
    case at::kChar: return DType::Int8;
    case at::kShort: return DType::Int16;
    case at::kInt: return DType::Int32;
    case at::kLong: return DType::Int64;
    // clang-format on
    default:
      TORCH_INTERNAL_ASSERT(false, "no kernel for ", tensor.scalar_type());
  }
}

}  // namespace torchpool::ops
