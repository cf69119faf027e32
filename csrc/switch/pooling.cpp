#include "switch/pooling.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "ops/ordinary.h"
#include "ops/table.h"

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

// Where torch changes the memory format, the output is the smaller tensor to copy.
Tensor in_output_format(const Pooling& p, Tensor result) {
  if (p.input_channels_last == p.output_channels_last) return result;
  return result.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

ops::WindowArguments Pooling::windows(bool channels_last) const {
  const size_t sliding = is_sliding(family) ? rank : 0;
  return {ndim - rank,
          !sliding    ? "adaptive"
          : ceil_mode ? "ceil"
                      : "floor",
          symbolic(axes(size)),
          symbolic({stride.data(), sliding}),
          symbolic({sides.data(), 2 * sliding}),
          symbolic({dilation.data(), sliding}),
          channels_last};
}

std::tuple<Tensor, Tensor> Pooling::forward(const Tensor& input, const Tensor& samples,
                                            Winners winners) const {
  if (family == Family::Fractional) {
    TORCHPOOL_RECORD("_fractional_max_pool");
    const Tensor own = ndim == rank + 1 ? samples[0] : samples.slice(0, 0, shape[0]);
    return ops::fractional_max_pool(input, own, ndim - rank, symbolic(axes(fractional_kernel)),
                                    symbolic(axes(size)));
  }
  const ops::WindowArguments arguments = windows(input_channels_last);
  Tensor output, taps;
  if (is_max(family)) {
    TORCHPOOL_RECORD("_max_pool");
    std::tie(output, taps) =
        ops::extreme_pool(input, std::nullopt, arguments, /*minimum=*/false, winners);
  } else {
    TORCHPOOL_RECORD("_avg_pool");
    output =
        ops::average(input, std::nullopt, arguments, {divisor_override, count_include_pad != 0});
  }
  return {in_output_format(*this, std::move(output)), std::move(taps)};
}

Tensor Pooling::indices_of(const Tensor& taps) const {
  if (taps.scalar_type() == at::kLong) return in_output_format(*this, taps);
  const ops::WindowArguments w = windows(input_channels_last);
  if (ops::has_ordinary_keys(taps.key_set())) {
    return in_output_format(*this, ops::taps_to_indices(taps, input_size(*this), w));
  }
  // Compiled autograd is tracing.
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow("torchpool::_taps_to_indices", "")
                      .typed<std::remove_pointer_t<decltype(ops::flat<ops::taps_to_indices>)>>();
  return in_output_format(*this, op.call(taps, input_size(*this), w.dim, w.mode, w.size, w.stride,
                                         w.padding, w.dilation, w.channels_last));
}

bool Pooling::windows_hold(const Tensor& indices) const {
  return ops::Windows(indices, windows(gradient_channels_last), input_size(*this)).hold(indices);
}

Tensor Pooling::backward(const Tensor& grad_output, const Tensor& winners) const {
  if (family == Family::Fractional) {
    TORCHPOOL_RECORD("_fractional_scatter");
    return ops::fractional_scatter(grad_output, winners, ndim - rank,
                                   symbolic(axes(fractional_kernel)), input_size(*this));
  }
  const ops::WindowArguments arguments = windows(gradient_channels_last);
  if (!is_max(family)) {
    TORCHPOOL_RECORD("_avg_pool_transpose");
    return ops::avg_pool_transpose(
        grad_output, input_size(*this), arguments, count_include_pad,
        divisor_override != 0 ? std::optional(divisor_override) : std::nullopt);
  }
  TORCHPOOL_RECORD("_scatter_taps");
  // torch names the winners by index, however small the window.
  return ops::scatter_winners(
      grad_output, winners, input_size(*this), arguments,
      winners.scalar_type() == at::kLong ? Winners::Indices : Winners::Taps);
}

Tensor Pooling::unpool(const Tensor& input, const Tensor& indices) const {
  TORCHPOOL_RECORD("_unpool");
  // Ours skips -1, which torch refuses. Only the CPU can tell without a synchronisation.
  TORCH_CHECK_VALUE(!indices.is_cpu() || indices.amin().item<int64_t>() >= 0, "a negative index");
  return ops::unpool(input, indices, symbolic(axes(size)), ndim - rank, output_channels_last);
}

}  // namespace torchpool::aten
