// The checks of sizes, types and storage that every operator shares.
#pragma once

#include <ATen/core/Tensor.h>

#include <limits>
#include <string>

namespace torchpool::ops {

using at::Tensor;

// The limit on a kernel, stride, dilation, padding, span or output length.
constexpr int64_t kMaxLength = std::numeric_limits<int32_t>::max();

// Requires low <= value <= high. A symbolic value is checked when the kernel runs, since a guard
// on it would narrow the range of sizes that a compiled or exported program accepts.
void check_range(const char* name, const c10::SymInt& value, int64_t low,
                 int64_t high = kMaxLength);

// Each set holds the one before.
enum class Types { Floats, Numbers, NumbersAndBool };

void check_type(const char* name, const at::Tensor& tensor, Types allowed);

// FSDP and offloading free a tensor's storage, and leave its sizes.
void check_storage(const char* name, const at::Tensor& tensor);

// Requires that it has this type, device and shape, and its data.
void check_operand(const char* name, const at::Tensor& operand, at::ScalarType type,
                   at::Device device, c10::SymIntArrayRef sizes);

// As Python prints it: torch.int64, not Long.
std::string name_of(at::ScalarType type);

}  // namespace torchpool::ops
