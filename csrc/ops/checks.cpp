#include "ops/checks.h"

#include <ATen/EmptyTensor.h>

namespace torchpool::ops {

void check_range(const char* name, const c10::SymInt& value, int64_t low, int64_t high) {
  const std::optional<int64_t> known = value.maybe_as_int();
  TORCH_CHECK_VALUE(!known || (low <= *known && *known <= high), name, " must be between ", low,
                    " and ", high, ", got ", value);
}

void check_type(const char* name, const at::Tensor& tensor, Types allowed) {
  const at::ScalarType type = tensor.scalar_type();
  switch (type) {
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
    case at::kDouble:
      return;
    case at::kByte:
    case at::kChar:
    case at::kUInt16:
    case at::kShort:
    case at::kInt:
    case at::kLong:
      if (allowed != Types::Floats) return;
      break;
    default:
      if (type == at::kBool && allowed == Types::NumbersAndBool) return;
  }
  const char* const rest = allowed == Types::Floats ? " or float64"
                           : allowed == Types::Numbers
                               ? ", float64, uint8, uint16 or int8 to int64"
                               : ", float64, bool, uint8, uint16 or int8 to int64";
  C10_THROW_ERROR(TypeError, c10::str(name, " must be float16, bfloat16, float32", rest, ", got ",
                                      name_of(type)));
}

void check_storage(const char* name, const at::Tensor& tensor) {
  if (tensor.is_meta() || tensor.numel() == 0) return;
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(tensor.storage().nbytes() >= needed, name, " of shape ", tensor.sizes(), " needs ",
              needed, " bytes of storage, but has ", tensor.storage().nbytes(),
              "; its data was freed or is not allocated yet");
}

void check_operand(const char* name, const at::Tensor& operand, at::ScalarType type,
                   at::Device device, c10::SymIntArrayRef sizes) {
  TORCH_CHECK_TYPE(operand.scalar_type() == type, name, " must have type ", name_of(type), ", got ",
                   name_of(operand.scalar_type()));
  TORCH_CHECK_VALUE(operand.device() == device, name, " must be on ", device, ", got ",
                    operand.device());
  bool matches = operand.sym_sizes().size() == sizes.size();
  for (int64_t d = 0; matches && d < operand.dim(); ++d) {
    matches = operand.sym_size(d).sym_eq(sizes[d]).expect_true(__FILE__, __LINE__);
  }
  TORCH_CHECK_VALUE(matches, name, " must have shape ", sizes, ", got ", operand.sym_sizes());
  check_storage(name, operand);
}

std::string name_of(at::ScalarType type) {
  return c10::str("torch.", c10::getDtypeNames(type).first);
}

}  // namespace torchpool::ops
