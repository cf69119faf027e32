#include "ops/backend.h"

#include <array>
#include <atomic>

namespace torchpool::ops {
namespace {

struct Slot {
  std::atomic<const Kernels*> kernels;
  std::atomic<bool> is_settled;
};

Slot cpu_slot;
// A build can have code for some of a machine's GPUs and not for others.
std::array<Slot, std::numeric_limits<c10::DeviceIndex>::max() + 1> gpu_slots;
void (*settle_device)(c10::Device) = nullptr;

Slot* slot_of(c10::Device device) {
  if (device.is_cuda() && device.has_index()) return &gpu_slots[device.index()];
  return device.is_cpu() ? &cpu_slot : nullptr;
}

}  // namespace

void register_kernels(c10::Device device, const Kernels* kernels) {
  Slot* const slot = slot_of(device);
  TORCH_CHECK_VALUE(slot != nullptr, "device must be the CPU or one GPU, got ", device);
  slot->kernels = kernels;
  slot->is_settled = true;
}

void on_new_device(void (*settle)(c10::Device)) {
  settle_device = settle;
}

bool has_kernels(c10::Device device) {
  const Slot* const slot = slot_of(device);
  if (slot == nullptr) return false;
  if (!slot->is_settled && settle_device != nullptr) settle_device(device);
  return slot->kernels != nullptr;
}

const Kernels& kernels_for(const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(has_kernels(tensor.device()));
  return *slot_of(tensor.device())->kernels;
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
    case at::kUInt16: return DType::UInt16;
    case at::kShort: return DType::Int16;
    case at::kInt: return DType::Int32;
    case at::kLong: return DType::Int64;
    // clang-format on
    default:
      TORCH_INTERNAL_ASSERT(false, "no kernel for ", tensor.scalar_type());
  }
}

}  // namespace torchpool::ops
