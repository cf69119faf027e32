// The padding modes. Unlike torch's padding, they take any type and layout, and their gradient is
// deterministic and needs no input.
#pragma once

#include "core/padding.h"
#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {

class Padding {
 public:
  Padding(const Windows& windows, c10::SymIntArrayRef input_size, std::string_view mode)
      : windows_(windows), input_size_(input_size), mode_(parse(mode)) {
    for (size_t axis = 0; axis < input_size.size(); ++axis) {
      const auto [before, after] = windows.padding(axis);
      // The padded copy is real memory, so an absurd one is refused rather than filled for minutes.
      const c10::SymInt most = input_size[axis].max(1 << 20);
      TORCH_CHECK_VALUE(before.sym_le(most).expect_true(__FILE__, __LINE__) &&
                            after.sym_le(most).expect_true(__FILE__, __LINE__),
                        "padding_mode ", mode, " needs padding of at most ", most,
                        " on pooled axis ", axis, ", where input has length ", input_size[axis],
                        ", got (", before, ", ", after, ")");
      padded_size_.push_back(before + input_size[axis] + windows.padding_to_fill(axis).second);
    }
  }

  c10::SymIntArrayRef padded_size() const { return padded_size_; }

  PadGeometry geometry(const Tensor& tensor) const {
    PadGeometry g{windows_.layout().outer(tensor), {}, windows_.layout().inner(tensor)};
    const size_t rank = input_size_.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      const auto [before, after] = windows_.padding_to_fill(axis);
      g.axes[kAxes - rank + axis] = {input_size_[axis].expect_int(), before.expect_int(),
                                     after.expect_int(), mode_};
    }
    return g;
  }

 private:
  static PaddingMode parse(std::string_view mode) {
    if (mode == "reflect") return PaddingMode::Reflect;
    if (mode == "replicate") return PaddingMode::Replicate;
    if (mode == "circular") return PaddingMode::Circular;
    if (mode == "symmetric") return PaddingMode::Symmetric;
    TORCH_CHECK_VALUE(mode == "zeros",
                      "padding_mode must be reflect, symmetric, replicate, circular or zeros, got ",
                      mode);
    return PaddingMode::Zeros;
  }

  const Windows& windows_;
  c10::SymIntArrayRef input_size_;
  PaddingMode mode_;
  c10::SymDimVector padded_size_;
};

// The input with its padding filled in, so that the same windows need none.
inline Tensor pad(const Tensor& input, const WindowArguments& arguments,
                  std::string_view padding_mode) {
  const Windows windows(input, arguments);
  const Layout& layout = windows.layout();
  const Padding fill(windows, layout.pooled_sizes(input), padding_mode);
  check_type("input", input, Types::NumbersAndBool);
  const Tensor output = layout.allocate(input, fill.padded_size(), input.scalar_type());
  launch(input, output, [&](const Kernels& kernels) {
    kernels.pad(fill.geometry(input), static_cast<int>(input.element_size()),
                layout.dense(input).const_data_ptr(), output.mutable_data_ptr());
  });
  return output;
}

inline Tensor pad_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                            const WindowArguments& arguments, std::string_view padding_mode) {
  const Windows windows(values, arguments, input_size);
  const Layout& layout = windows.layout();
  const Padding fill(windows, input_size, padding_mode);
  check_type("grad_output", values, Types::Floats);
  layout.check("grad_output", values, values.scalar_type(), values, fill.padded_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    kernels.pad_transpose(fill.geometry(values), dtype_of(values),
                          layout.dense(values).const_data_ptr(), output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
