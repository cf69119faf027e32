#include "ops/backend.h"

namespace torchpool::ops {
namespace {

const Kernels* cpu_kernels = nullptr;
const Kernels* cuda_kernels = nullptr;

}  // namespace

void register_kernels(c10::DeviceType device, const Kernels& kernels) {
  (device == c10::kCUDA ? cuda_kernels : cpu_kernels) = &kernels;
}

const Kernels& kernels_for(const at::Tensor& tensor) {
  if (tensor.is_cuda()) {
    TORCH_CHECK(cuda_kernels != nullptr,
                "this torchpool was built without CUDA. Install the CUDA toolkit that matches "
                "torch.version.cuda, then run in torchpool's source folder: "
                "TORCHPOOL_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir .");
    return *cuda_kernels;
  }
  TORCH_INTERNAL_ASSERT(tensor.is_cpu() && cpu_kernels != nullptr);
  return *cpu_kernels;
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
