// Fractional max pooling, and the two operators on its indices that its derivatives are made of.
// Dimensions from `dim` on are pooled, and results are contiguous, as torch's are.
#pragma once

#include "core/fractional.h"
#include "ops/max_pool.h"

namespace torchpool::ops {

class FractionalWindows {
 public:
  using Sizes = c10::SymIntArrayRef;

  FractionalWindows(Sizes kernel, Sizes input, Sizes output)
      : kernel_(kernel), input_(input), output_(output) {
    TORCH_CHECK_VALUE((kernel.size() == 2 || kernel.size() == 3) && input.size() == kernel.size() &&
                          output.size() == kernel.size(),
                      "kernel_size, output_size and the pooled lengths of input must all have 2 "
                      "or 3 elements, got ",
                      kernel, ", ", output, " and ", input);
    for (size_t a = 0; a < kernel.size(); ++a) {
      check_range("kernel_size", kernel[a], 1);
      check_range("output_size", output[a], 0);
      check_range("each pooled length of input", input[a], 1);
      TORCH_CHECK_VALUE(
          (output[a] + kernel[a] - 1).sym_le(input[a]).expect_true(__FILE__, __LINE__),
          "output_size + kernel_size - 1 must be at most the length of input, got ", output[a],
          " + ", kernel[a], " - 1 for length ", input[a], " on pooled axis ", a);
    }
  }

  FractionalGeometry geometry(const Layout& layout, const Tensor& tensor) const {
    const int rank = static_cast<int>(kernel_.size());
    FractionalGeometry g{rank, layout.outer(tensor), {}, layout.inner(tensor)};
    int64_t span = 0;
    for (int a = 0; a < rank; ++a) {
      const FractionalAxis axis{input_[a].expect_int(), output_[a].expect_int(),
                                kernel_[a].expect_int()};
      g.axes[kAxes - rank + a] = axis;
      span = span * axis.input + axis.kernel - 1;
    }
    check_range("the distance from a window's first index to its last", span, 0);
    return g;
  }

 private:
  Sizes kernel_, input_, output_;
};

inline Layout pooled_from(const Tensor& tensor, int64_t dim, bool channels_last = false) {
  check_range("dim", dim, 0, tensor.dim());
  return {tensor, dim, tensor.dim() - dim, channels_last};
}

// A GPU asserts it instead.
inline void check_samples(const Tensor& samples) {
  if (!samples.is_cpu()) return;
  const Tensor wide = samples.to(at::kDouble);
  for (const double sample : at::ArrayRef(wide.const_data_ptr<double>(), wide.numel())) {
    TORCH_CHECK_VALUE(is_sample(sample), "_random_samples must be between 0 and 1, got ", sample);
  }
}

// `samples` has the input's leading dimensions, and one more with a sample for each pooled axis.
inline std::tuple<Tensor, Tensor> fractional_max_pool(const Tensor& input, const Tensor& samples,
                                                      int64_t dim, c10::SymIntArrayRef size,
                                                      c10::SymIntArrayRef output_size) {
  check_type("input", input, Types::Floats);
  const Layout layout = pooled_from(input, dim);
  const FractionalWindows windows(size, layout.pooled_sizes(input), output_size);
  c10::SymDimVector shape(input.sym_sizes().slice(0, dim));
  shape.emplace_back(static_cast<int64_t>(size.size()));
  check_operand("_random_samples", samples, input.scalar_type(), input.device(), shape);
  const Tensor output = layout.allocate(input, output_size, input.scalar_type());
  const Tensor indices = layout.allocate(input, output_size, at::kLong);
  launch(input, output, [&](const Kernels& kernels) {
    const Tensor dense_samples = samples.contiguous();
    check_samples(dense_samples);
    const bool channels_last =
        dim > 0 && !input.is_contiguous() && input.stride(dim - 1) < input.stride(-1);
    const Layout source = pooled_from(input, dim, channels_last);
    kernels.fractional_max_pool(windows.geometry(source, input), dtype_of(input),
                                source.dense(input).const_data_ptr(),
                                dense_samples.const_data_ptr(), output.mutable_data_ptr(),
                                indices.mutable_data_ptr<int64_t>());
  });
  return {output, indices};
}

// An index outside the volume adds nothing. A GPU asserts that any other could be its window's.
inline Tensor fractional_scatter(const Tensor& values, const Tensor& indices, int64_t dim,
                                 c10::SymIntArrayRef size, c10::SymIntArrayRef input_size) {
  check_type("grad_output", values, Types::Floats);
  const Layout layout = pooled_from(values, dim);
  const FractionalWindows windows(size, input_size, layout.pooled_sizes(values));
  layout.check("indices", indices, at::kLong, values, layout.pooled_sizes(values));
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  launch(values, output, [&](const Kernels& kernels) {
    kernels.fractional_scatter(
        windows.geometry(layout, values), dtype_of(values), layout.dense(values).const_data_ptr(),
        layout.dense(indices).const_data_ptr<int64_t>(), output.mutable_data_ptr());
  });
  return output;
}

// The transpose of that. Only its derivative needs the kernel's size.
inline Tensor fractional_gather(const Tensor& input, const Tensor& indices, int64_t dim,
                                c10::SymIntArrayRef /*size*/) {
  const c10::SymIntArrayRef lengths = pooled_from(indices, dim).pooled_sizes(indices);
  return gather_taps(input, indices, {dim, "adaptive", lengths, {}, {}, {}, false});
}

}  // namespace torchpool::ops
