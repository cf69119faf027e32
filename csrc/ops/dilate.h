// Dilation: spacing the elements of a tensor out along every dimension.
#pragma once

#include <ATen/Dispatch_v2.h>
#include <ATen/core/Formatting.h>

#include <cmath>
#include <cstring>

#include "ops/backend.h"
#include "ops/layout.h"

namespace torchpool::ops {

template <class T>
bool fits(const at::Scalar& value) {
  using Limits = std::numeric_limits<T>;
  if (value.isComplex()) return false;
  const double real = value.toDouble();
  if constexpr (!Limits::is_integer) {
    return !std::isfinite(real) || std::isfinite(static_cast<double>(static_cast<T>(real)));
  } else {
    // Doubles are too coarse to tell the largest int64 from the next integer.
    if (std::is_same_v<T, int64_t> && value.type() == at::kLong) return true;
    return real == std::trunc(real) && real >= Limits::lowest() &&
           real < static_cast<double>(Limits::max()) + 1;
  }
}

// The bytes of `value` as an element of `type`.
inline std::array<char, 8> element_of(const at::Scalar& value, at::ScalarType type) {
  std::array<char, 8> bytes{};
  const auto write = [&](auto zero) {
    using T = decltype(zero);
    TORCH_CHECK_VALUE(fits<T>(value), "dilation_value must fit the input's type, ", name_of(type),
                      ", got ", value);
    // Not Scalar::to, which refuses a value that rounds down to the largest float16.
    const auto element =
        value.isFloatingPoint() ? static_cast<T>(value.toDouble()) : static_cast<T>(value.toLong());
    std::memcpy(bytes.data(), &element, sizeof(element));
  };
  AT_DISPATCH_V2(
      type, "dilate", [&] { write(scalar_t{}); }, AT_EXPAND(AT_ALL_TYPES), at::kHalf, at::kBFloat16,
      at::kBool, at::kUInt16);
  return bytes;
}

inline c10::SymInt dilated_length(const c10::SymInt& length, const c10::SymInt& step) {
  check_range("strides", step, 1);
  // An undilated dimension keeps its length, however long.
  if (step.maybe_as_int() == 1) return length;
  check_range("each dilated length of input", length, 0);
  c10::SymInt result = (length - 1) * step + 1;
  if (!TORCH_STATICALLY_KNOWN_TRUE(length.sym_ge(1))) result = result.max(0);
  check_range("the output length", result, 0);
  return result;
}

inline DilateGeometry geometry(const Tensor& input, c10::SymIntArrayRef strides,
                               const Layout& layout) {
  DilateGeometry g;
  for (int64_t place = 0; place < input.dim(); ++place) {
    const int64_t length = input.size(layout.dim_at(place));
    const int64_t step = strides[layout.dim_at(place)].expect_int();
    if (length == 1) continue;
    if (g.rank > 0 && step == 1 && g.step[g.rank - 1] == 1) {
      g.input[g.rank - 1] *= length;
    } else {
      g.input[g.rank] = length;
      g.step[g.rank++] = step;
    }
  }
  if (g.rank == 0) g.input[0] = g.step[0] = g.rank = 1;
  return g;
}

// The result is contiguous, except that dimension `innermost` comes last in memory.
inline Tensor dilate(const Tensor& input, c10::SymIntArrayRef strides, const at::Scalar& value,
                     std::optional<int64_t> innermost) {
  check_type("input", input, Types::NumbersAndBool);
  TORCH_CHECK_VALUE(static_cast<int64_t>(strides.size()) == input.dim(),
                    "strides must have one element for each of the input's ", input.dim(),
                    " dimensions, got ", strides);
  const auto fill = element_of(value.isSymbolic() ? 0 : value, input.scalar_type());
  c10::SymDimVector sizes;
  for (int64_t d = 0; d < input.dim(); ++d) {
    sizes.push_back(dilated_length(input.sym_size(d), strides[d]));
  }
  if (innermost) check_range("innermost", *innermost, 0, input.dim() - 1);
  const Layout layout(input, innermost.value_or(-1) + 1, /*rank=*/0, innermost.has_value());
  const Tensor output = layout.allocate(sizes, input.options());
  launch(input, output, [&](const Kernels& kernels) {
    kernels.dilate(geometry(input, strides, layout), static_cast<int>(input.element_size()),
                   fill.data(), layout.dense(input).const_data_ptr(), output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
