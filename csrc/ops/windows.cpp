#include "ops/windows.h"

#include <c10/util/safe_numerics.h>

#include "ops/backend.h"

namespace torchpool::ops {
namespace {

// Leaves room to add padding and a stride. No tensor with an element in memory comes near it.
constexpr int64_t kMaxInputLength = int64_t{1} << 62;

bool has_length(c10::SymIntArrayRef list, size_t length) {
  return list.size() == length || (length == 0 && list.size() == 1 && list[0] == 0);
}

void check(const Limit& limit, const c10::SymInt& value) {
  check_range(limit.name, value, limit.low, limit.high);
}

}  // namespace

Windows::Mode Windows::parse(std::string_view mode) {
  if (mode == "floor") return Mode::Floor;
  if (mode == "ceil") return Mode::Ceil;
  if (mode == "same") return Mode::Same;
  if (mode == "same_lower") return Mode::SameLower;
  TORCH_CHECK_VALUE(mode == "adaptive",
                    "mode must be floor, ceil, same, same_lower or adaptive, got ", mode);
  return Mode::Adaptive;
}

Windows::Windows(const Tensor& tensor, const WindowArguments& arguments,
                 std::optional<c10::SymIntArrayRef> input_size)
    : layout_(tensor, arguments.dim, static_cast<int64_t>(arguments.size.size()),
              arguments.channels_last),
      mode_(parse(arguments.mode)),
      input_size_(input_size.value_or(layout_.pooled_sizes(tensor))),
      size_(arguments.size),
      stride_(arguments.stride),
      padding_(arguments.padding),
      dilation_(arguments.dilation) {
  const size_t rank = size_.size();
  const size_t sliding = mode_ == Mode::Adaptive ? 0 : rank;
  const size_t pads = is_same() ? 0 : 2 * sliding;
  TORCH_CHECK_VALUE(rank >= 1 && rank <= kAxes, "size must have 1 to 3 elements, got ", size_);
  TORCH_CHECK_VALUE(input_size_.size() == rank, "input_size must have ", rank, " elements, got ",
                    input_size_);
  TORCH_CHECK_VALUE(
      has_length(stride_, sliding) && has_length(dilation_, sliding) && has_length(padding_, pads),
      "stride, padding and dilation must have ", sliding, ", ", pads, " and ", sliding,
      " elements, got ", stride_, ", ", padding_, " and ", dilation_);
  for (size_t axis = 0; axis < rank; ++axis) {
    check_range("each pooled length of input", input_size_[axis], 1, kMaxInputLength);
    output_size_.push_back(sliding ? sliding_length(axis) : adaptive_length(axis));
  }
  if (sliding) check_tap_count();
}

void Windows::check_tap_count() const {
  int64_t taps = 1;
  for (const c10::SymInt& kernel : size_) {
    TORCH_CHECK_VALUE(!c10::mul_overflows(taps, kernel.maybe_as_int().value_or(1), &taps),
                      "kernel_size must make a window of at most 2^63-1 taps, got ", size_);
  }
}

c10::SymInt Windows::sliding_length(size_t axis) const {
  const c10::SymInt &input = input_size_[axis], &stride = stride_[axis];
  const auto& [kernels, strides, paddings, dilations, spans] = kWindowLimits;
  check(kernels, size_[axis]);
  check(strides, stride);
  check(dilations, dilation_[axis]);
  check(spans, span(axis));

  // In the padded axis, windows start at the multiples of the stride up to this position.
  c10::SymInt last_start = input - 1;
  if (!is_same()) {
    const auto [before, after] = padding(axis);
    check(paddings, before);
    check(paddings, after);
    c10::SymInt past_input = after - span(axis);
    // A window may overhang by less than a stride, but only if it starts before the input ends.
    if (mode_ == Mode::Ceil) past_input = past_input.max((past_input + stride - 1).min(-1));
    last_start = input + before + past_input;
    TORCH_CHECK_VALUE(last_start.sym_ge(0).expect_true(__FILE__, __LINE__), "kernel_size ", size_,
                      " with dilation ", dilation_, " spans ", span(axis), " on pooled axis ", axis,
                      ", but input has length ", input, " there and padding (", before, ", ", after,
                      "); the output length must be at least 1");
  }
  c10::SymInt length = last_start / stride + 1;
  check_range("the output length", length, 1);
  return length;
}

c10::SymInt Windows::adaptive_length(size_t axis) const {
  const c10::SymInt& input = input_size_[axis];
  const c10::SymInt& length = size_[axis].maybe_as_int() == -1 ? input : size_[axis];
  check_range("output_size", length, 0);
  int64_t product;
  TORCH_CHECK_VALUE(!c10::mul_overflows(input.maybe_as_int().value_or(1),
                                        length.maybe_as_int().value_or(1), &product),
                    "output_size times the input length must be at most 2^63-1, got ", length,
                    " times ", input);
  return length;
}

std::pair<c10::SymInt, c10::SymInt> Windows::padding(size_t axis) const {
  if (mode_ == Mode::Adaptive) return {0, 0};
  if (!is_same()) return {padding_[2 * axis], padding_[2 * axis + 1]};
  const c10::SymInt total =
      ((output_size_[axis] - 1) * stride_[axis] + span(axis) - input_size_[axis]).max(0);
  const c10::SymInt before = (mode_ == Mode::Same ? total : total + 1) / 2;
  return {before, total - before};
}

std::pair<c10::SymInt, c10::SymInt> Windows::padding_to_fill(size_t axis) const {
  const auto [before, after] = padding(axis);
  if (mode_ != Mode::Ceil) return {before, after};
  // Padding past the last window would make room for another to start.
  const c10::SymInt end = (output_size_[axis] - 1) * stride_[axis] + span(axis) - before;
  return {before, (end - input_size_[axis]).max(0).min(after)};
}

at::ScalarType Windows::tap_type(Winners winners) const {
  if (mode_ == Mode::Adaptive || winners == Winners::Indices) return at::kLong;
  c10::SymInt taps = 1;
  for (const c10::SymInt& kernel : size_) taps *= kernel;
  return taps <= kMaxByteTaps ? at::kByte : at::kLong;
}

Geometry Windows::geometry(const Tensor& tensor, Winners winners) const {
  Geometry g;
  g.outer = layout_.outer(tensor);
  g.inner = layout_.inner(tensor);
  g.index_taps = winners != Winners::None && tap_type(winners) == at::kLong;
  Axis* const axes = g.axes + kAxes - size_.size();
  for (size_t a = 0; a < size_.size(); ++a) {
    const int64_t input = input_size_[a].expect_int(), output = output_size_[a].expect_int();
    const auto [before, after] = padding(a);
    axes[a] =
        mode_ == Mode::Adaptive
            ? adaptive_axis(input, output)
            : sliding_axis(input, output, size_[a].expect_int(), stride_[a].expect_int(),
                           dilation_[a].expect_int(), before.expect_int(), after.expect_int());
  }
  return g;
}

bool Windows::hold(const Tensor& indices) const {
  layout_.check("indices", indices, at::kLong, indices, output_size_);
  bool all_do = true;
  launch(indices, indices, [&](const Kernels& kernels) {
    all_do = kernels.lie_in_own_windows(geometry(indices),
                                        layout_.dense(indices).const_data_ptr<int64_t>());
  });
  return all_do;
}

}  // namespace torchpool::ops
