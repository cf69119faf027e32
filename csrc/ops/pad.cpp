// The padding modes, as copies between slices. Unlike torch's padding, they take any type and
// layout, and their gradient is deterministic and needs no input.
#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {
namespace {

class Padding {
 public:
  Padding(const Windows& windows, int64_t dim, c10::SymIntArrayRef input_size,
          std::string_view mode)
      : windows_(windows), dim_(dim), input_size_(input_size), mode_(mode) {
    TORCH_CHECK_VALUE(mode == "reflect" || mode == "replicate" || mode == "circular",
                      "padding_mode must be reflect, replicate or circular, got ", mode);
    for (size_t axis = 0; axis < input_size.size(); ++axis) {
      const auto [before, after] = windows.padding(axis);
      const c10::SymInt most = input_size[axis] - (reflects() ? 1 : 0);
      TORCH_CHECK_VALUE(
          mode == "replicate" || (before.sym_le(most).expect_true(__FILE__, __LINE__) &&
                                  after.sym_le(most).expect_true(__FILE__, __LINE__)),
          "padding_mode ", mode, " needs padding of at most ", most, " on pooled axis ", axis,
          ", where input has length ", input_size[axis], ", got (", before, ", ", after, ")");
      padded_size_.push_back(before + input_size[axis] + windows.padding_to_fill(axis).second);
    }
  }

  c10::SymIntArrayRef padded_size() const { return padded_size_; }

  // Along each axis the padded tensor has a start, a middle and an end. Calls f(block, source,
  // flipped) for each block that these make, with the block of the input that it repeats and the
  // dimensions along which it does so backwards. The input itself comes first.
  template <class F>
  void for_each_block(const Tensor& padded, const Tensor& input, const F& f, size_t axis = 0,
                      const at::DimVector& flipped = {}) const {
    if (axis == input_size_.size()) return f(padded, input, flipped);
    const int64_t dim = dim_ + axis, length = input.size(dim);
    const int64_t before = windows_.padding(axis).first.expect_int();
    const int64_t after = padded.size(dim) - before - length;
    for_each_block(padded.narrow(dim, before, length), input, f, axis + 1, flipped);
    at::DimVector with_this = flipped;
    if (reflects()) with_this.push_back(dim);
    const auto margin = [&](int64_t start, int64_t count, int64_t reflected, int64_t edge,
                            int64_t wrapped) {
      if (count == 0) return;
      const Tensor source = mode_ == "replicate"
                                ? input.narrow(dim, edge, 1)
                                : input.narrow(dim, reflects() ? reflected : wrapped, count);
      for_each_block(padded.narrow(dim, start, count), source, f, axis + 1,
                     count > 1 ? with_this : flipped);
    };
    margin(0, before, 1, 0, length - before);
    margin(before + length, after, length - 1 - after, length - 1, 0);
  }

 private:
  bool reflects() const { return mode_ == "reflect"; }

  const Windows& windows_;
  int64_t dim_;
  c10::SymIntArrayRef input_size_;
  std::string_view mode_;
  c10::SymDimVector padded_size_;
};

Tensor reversed(const Tensor& tensor, at::IntArrayRef dims) {
  return dims.empty() ? tensor : tensor.flip(dims);
}

}  // namespace

Tensor pad(const Tensor& input, TORCHPOOL_WINDOWS_PARAMETERS, std::string_view padding_mode) {
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Layout& layout = windows.layout();
  const Padding fill(windows, dim, layout.pooled_sizes(input), padding_mode);
  check_type("input", input, Types::NumbersAndBool);
  const Tensor output = layout.allocate(input, fill.padded_size(), input.scalar_type());
  launch(input, output, [&](const Kernels&) {
    fill.for_each_block(output, input, [](const Tensor& block, const Tensor& source, auto flipped) {
      block.copy_(reversed(source, flipped));
    });
  });
  return output;
}

Tensor pad_transpose(const Tensor& values, c10::SymIntArrayRef input_size,
                     TORCHPOOL_WINDOWS_PARAMETERS, std::string_view padding_mode) {
  const Windows windows(values, input_size, TORCHPOOL_WINDOWS_ARGUMENTS);
  const Layout& layout = windows.layout();
  const Padding fill(windows, dim, input_size, padding_mode);
  check_type("grad_output", values, Types::Floats);
  layout.check("grad_output", values, values.scalar_type(), values, fill.padded_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels&) {
    bool is_first = true;
    fill.for_each_block(values, output, [&](const Tensor& block, const Tensor& sum, auto flipped) {
      const Tensor terms = reversed(block, flipped).sum_to_size(sum.sizes());
      std::exchange(is_first, false) ? sum.copy_(terms) : sum.add_(terms);
    });
  });
  return output;
}

}  // namespace torchpool::ops
