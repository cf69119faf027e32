// The one place that turns window arguments and input lengths into output lengths and padding.
#pragma once

#include "ops/checks.h"
#include "ops/layout.h"

namespace torchpool::ops {

struct Limit {
  const char* name;
  int64_t low;
  int64_t high = kMaxLength;
};

// Python reads these too, for the windows of unpooling, which reach no operator.
constexpr Limit kWindowLimits[] = {{"kernel_size", 1},
                                   {"stride", 1},
                                   {"padding", 0},
                                   {"dilation", 1},
                                   {"the span, dilation * (kernel_size - 1) + 1,", 1}};

// Windows over dimensions [dim, dim + size.size()). By `mode`:
//   "floor", "ceil"       `size` is the kernel, and `padding` is (before, after) for each axis;
//   "same", "same_lower"  `size` is the kernel, and `padding` is empty;
//   "adaptive"            `size` is the output length, or -1 for the input's; the rest is empty.
// An empty list may be given as [0], since AOTInductor cannot pass one.
struct WindowArguments {
  int64_t dim;
  std::string_view mode;
  c10::SymIntArrayRef size, stride, padding, dilation;
  bool channels_last;
};

// What comes with the results of a maximum or a median. Indices suit any windows.
enum class Winners { None, Taps, Indices };

class Windows {
 public:
  // `input_size` holds the lengths of the pooled dimensions, if they are not those of `tensor`.
  Windows(const Tensor& tensor, const WindowArguments& arguments,
          std::optional<c10::SymIntArrayRef> input_size = std::nullopt);

  const Layout& layout() const { return layout_; }
  c10::SymIntArrayRef output_size() const { return output_size_; }
  std::pair<c10::SymInt, c10::SymInt> padding(size_t axis) const;

  // The part of the padding that is worth filling in. Without padding, the same kernel, stride and
  // ceil_mode give these windows on the result.
  std::pair<c10::SymInt, c10::SymInt> padding_to_fill(size_t axis) const;

  // Never depends on the input's size, or dynamic shapes would recompile.
  at::ScalarType tap_type(Winners winners = Winners::Taps) const;

  Geometry geometry(const Tensor& tensor, Winners winners = Winners::None) const;

  // Whether each of `indices`, one for each window, is a tap of that window or outside the volume.
  // A GPU asserts it instead.
  bool hold(const Tensor& indices) const;

 private:
  enum class Mode { Floor, Ceil, Same, SameLower, Adaptive };

  static Mode parse(std::string_view mode);
  bool is_same() const { return mode_ == Mode::Same || mode_ == Mode::SameLower; }
  c10::SymInt span(size_t axis) const { return dilation_[axis] * (size_[axis] - 1) + 1; }
  void check_tap_count() const;
  c10::SymInt sliding_length(size_t axis) const;
  c10::SymInt adaptive_length(size_t axis) const;

  Layout layout_;
  Mode mode_;
  c10::SymIntArrayRef input_size_, size_, stride_, padding_, dilation_;
  c10::SymDimVector output_size_;
};

}  // namespace torchpool::ops
