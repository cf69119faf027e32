#include "switch/pooling.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "ops/backend.h"
#include "ops/ordinary.h"
#include "ops/windows.h"

// The operators are called directly, so a profiler has to be told of them.
#define TORCHPOOL_RECORD(name) \
  RECORD_FUNCTION("torchpool::" name, c10::ArrayRef<const c10::IValue>())

namespace torchpool::aten {
namespace {

c10::SymIntArrayRef symbolic(at::IntArrayRef values) {
  return c10::fromIntArrayRefSlow(values);
}

c10::SymIntArrayRef input_size(const Pooling& p) {
  return symbolic(p.input_shape().slice(p.ndim - p.rank));
}

std::optional<int64_t> divisor_override(const Pooling& p) {
  return p.divisor_override != 0 ? std::optional(p.divisor_override) : std::nullopt;
}

// Calls `run` with the arguments that TORCHPOOL_WINDOWS_PARAMETERS names.
template <class Run>
auto with_windows(const Pooling& p, bool channels_last, const Run& run) {
  std::array<int64_t, 2 * kAxes> sides;
  for (size_t side = 0; side < sides.size(); ++side) sides[side] = p.padding[side / 2];
  const size_t sliding = is_sliding(p.family) ? p.rank : 0;
  const std::string_view mode = !sliding ? "adaptive" : p.ceil_mode ? "ceil" : "floor";
  return run(p.ndim - p.rank, mode, symbolic(p.axes(p.size)), symbolic({p.stride.data(), sliding}),
             symbolic({sides.data(), 2 * sliding}), symbolic({p.dilation.data(), sliding}),
             channels_last);
}

// Where torch changes the memory format, the output is the smaller tensor to copy.
Tensor in_output_format(const Pooling& p, Tensor result) {
  if (p.input_channels_last == p.output_channels_last) return result;
  return result.clone(at::MemoryFormat::Contiguous);
}

// As ops::scatter_taps, but torch names the winners by index however small the window.
Tensor scatter_indices(const Tensor& values, const Tensor& indices, c10::SymIntArrayRef input_size,
                       TORCHPOOL_WINDOWS_PARAMETERS) {
  const ops::Windows windows(values, input_size, TORCHPOOL_WINDOWS_ARGUMENTS);
  const ops::Layout& layout = windows.layout();
  layout.check("grad_output", values, values.scalar_type(), values, windows.output_size());
  layout.check("indices", indices, at::kLong, values, windows.output_size());
  const Tensor output = layout.allocate(values, input_size, values.scalar_type());
  ops::launch(values, output, [&](const Kernels& kernels) {
    Geometry geometry = windows.geometry(values, /*with_taps=*/true);
    geometry.index_taps = true;
    kernels.scatter_taps(geometry, ops::dtype_of(values), layout.dense(values).const_data_ptr(),
                         layout.dense(indices).const_data_ptr(), output.mutable_data_ptr());
  });
  return output;
}

// As ops::max_pool_with_taps, with the same difference.
std::tuple<Tensor, Tensor> max_pool_with_indices(const Tensor& input,
                                                 TORCHPOOL_WINDOWS_PARAMETERS) {
  const ops::Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  return ops::extreme_pool(input, windows, /*minimum=*/false, at::kLong);
}

}  // namespace

std::tuple<Tensor, Tensor> Pooling::forward(const Tensor& input, Winners winners) const {
  using Result = std::tuple<Tensor, Tensor>;
  auto [output, taps] = with_windows(*this, input_channels_last, [&](auto... windows) -> Result {
    if (!is_max(family)) {
      TORCHPOOL_RECORD("_avg_pool");
      return {ops::avg_pool(input, windows..., count_include_pad, aten::divisor_override(*this)),
              Tensor()};
    }
    TORCHPOOL_RECORD("_max_pool");
    if (winners == Winners::Indices) return max_pool_with_indices(input, windows...);
    if (winners == Winners::Taps)
      return ops::max_pool_with_taps(input, windows..., /*minimum=*/false);
    return {ops::max_pool(input, windows..., /*minimum=*/false), Tensor()};
  });
  return {in_output_format(*this, std::move(output)), std::move(taps)};
}

Tensor Pooling::indices_of(const Tensor& taps) const {
  if (taps.scalar_type() == at::kLong) return in_output_format(*this, taps);
  return in_output_format(*this, with_windows(*this, input_channels_last, [&](auto... windows) {
    if (ops::has_ordinary_keys(taps.key_set())) {
      return ops::taps_to_indices(taps, input_size(*this), windows...);
    }
    return c10::Dispatcher::singleton()  // Compiled autograd is tracing.
        .findSchemaOrThrow("torchpool::_taps_to_indices", "")
        .typed<decltype(ops::taps_to_indices)>()
        .call(taps, input_size(*this), windows...);
  }));
}

bool Pooling::windows_hold(const Tensor& indices) const {
  return with_windows(*this, gradient_channels_last, [&](auto... windows) {
    return ops::Windows(indices, input_size(*this), windows...).hold(indices);
  });
}

Tensor Pooling::backward(const Tensor& grad_output, const Tensor& winners) const {
  return with_windows(*this, gradient_channels_last, [&](auto... windows) {
    if (!is_max(family)) {
      TORCHPOOL_RECORD("_avg_pool_transpose");
      return ops::avg_pool_transpose(grad_output, input_size(*this), windows..., count_include_pad,
                                     aten::divisor_override(*this));
    }
    TORCHPOOL_RECORD("_scatter_taps");
    return winners.scalar_type() == at::kLong
               ? scatter_indices(grad_output, winners, input_size(*this), windows...)
               : ops::scatter_taps(grad_output, winners, input_size(*this), windows...);
  });
}

Tensor Pooling::unpool(const Tensor& input, const Tensor& indices) const {
  TORCHPOOL_RECORD("_unpool");
  // Ours skips -1, which torch refuses. Only the CPU can tell without a synchronisation.
  TORCH_CHECK_VALUE(!indices.is_cpu() || indices.amin().item<int64_t>() >= 0, "a negative index");
  return ops::unpool(input, indices, symbolic(axes(size)), ndim - rank, output_channels_last);
}

}  // namespace torchpool::aten
