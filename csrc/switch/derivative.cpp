#include "switch/derivative.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstring>

#include "ops/ordinary.h"
#include "switch/arguments.h"

namespace torchpool::aten {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

using Fields = std::array<int64_t, sizeof(Pooling) / sizeof(int64_t)>;
static_assert(std::has_unique_object_representations_v<Pooling>);

thread_local bool is_in_our_derivative = false;

c10::OperatorHandle backward_operator(const Pooling& p) {
  const Operator* op = std::find_if(std::begin(kOperators), std::end(kOperators), [&](auto& op) {
    return op.family == p.family && op.rank == p.rank && op.role == Role::Backward;
  });
  return c10::Dispatcher::singleton().findSchemaOrThrow(op->name, "");
}

// For a gradient that is itself differentiated, batched or traced: torch's backward operator has
// rules for all of that, and the switch stands in front of its kernel.
Tensor backward_through_torch(const Pooling& p, Tensor grad_output, const Tensor& taps) {
  Tensor input, indices;
  {
    // These are constants, which a transform or a mode must not wrap. A compiler has to see them.
    using Modes = c10::impl::TorchDispatchModeTLS;
    std::optional<c10::impl::ForceDispatchKeyGuard> plain;
    if (!Modes::get_mode(c10::impl::TorchDispatchModeKey::FAKE)) {
      plain.emplace(c10::default_included_set, c10::default_excluded_set);
    }
    // The operator reads only the input's shape and strides.
    const at::MemoryFormat last =
        p.rank == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
    input = at::empty(p.input_shape(), at::device(grad_output.device()).dtype(grad_output.dtype()),
                      p.gradient_channels_last ? last : at::MemoryFormat::Contiguous);
    if (taps.defined()) indices = p.indices_of(taps);
  }
  // In torch the gradient is linked to the input, for which its derivative is zero.
  if (const auto node = torch::autograd::get_current_node();
      node && c10::GradMode::is_enabled() && !p.is_mean) {
    torch::autograd::impl::set_gradient_edge(input, node->next_edge(0));
  }
  torch::jit::Stack stack = backward_options(p);
  if (indices.defined()) {
    // torch's rules cannot take kNoIndex.
    grad_output = grad_output.masked_fill(indices.lt(0), 0);
    stack.emplace_back(indices.clamp_min(0));
  }
  stack.insert(stack.begin(), {grad_output, input});
  is_in_our_derivative = true;
  const auto reset = c10::make_scope_exit([] { is_in_our_derivative = false; });
  backward_operator(p).callBoxed(stack);
  return stack[0].toTensor();
}

// Not passed as tensors, which autograd would take for inputs.
struct Pooled {
  const Pooling& pooling;
  const Tensor &output, &taps;
};

}  // namespace

template <class Named>
struct Pool : torch::autograd::Function<Named> {
  static constexpr bool is_traceable = true;  // For compiled autograd.

  static Tensor forward(AutogradContext* context, const Tensor& /*input*/, const Pooled& pooled) {
    Fields fields;
    std::memcpy(fields.data(), &pooled.pooling, sizeof(Pooling));
    context->saved_data["pooling"] = at::IntArrayRef(fields);
    if (pooled.taps.defined()) context->save_for_backward({pooled.taps});
    context->set_materialize_grads(false);  // An optimizer tells zeros from no gradient.
    return pooled.output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const Tensor& grad = grads[0];
    if (!grad.defined()) return {Tensor(), Tensor()};
    Pooling p;
    std::memcpy(&p, context->saved_data["pooling"].toIntVector().data(), sizeof(Pooling));
    const Tensor taps = is_max(p.family) ? context->get_saved_variables()[0] : Tensor();
    const bool is_direct =
        ops::is_ordinary(grad) && !c10::GradMode::is_enabled() && !ops::has_tangent(grad);
    return {is_direct ? p.backward(grad, taps) : backward_through_torch(p, grad, taps), Tensor()};
  }
};

// torch names a node after its type.
struct MaxPool2d : Pool<MaxPool2d> {};
struct MaxPool3d : Pool<MaxPool3d> {};
struct AvgPool2d : Pool<AvgPool2d> {};
struct AvgPool3d : Pool<AvgPool3d> {};
struct AdaptiveMaxPool2d : Pool<AdaptiveMaxPool2d> {};
struct AdaptiveMaxPool3d : Pool<AdaptiveMaxPool3d> {};
struct AdaptiveAvgPool2d : Pool<AdaptiveAvgPool2d> {};
struct AdaptiveAvgPool3d : Pool<AdaptiveAvgPool3d> {};
struct FractionalMaxPool2d : Pool<FractionalMaxPool2d> {};
struct FractionalMaxPool3d : Pool<FractionalMaxPool3d> {};

Tensor record(const Pooling& pooling, const Tensor& input, const Tensor& output,
              const Tensor& taps) {
  const Pooled pooled{pooling, output, taps};
  const auto apply = [&](auto planar, auto solid) {
    return pooling.rank == 2 ? planar.apply(input, pooled) : solid.apply(input, pooled);
  };
  if (pooling.family == Family::Max) return apply(MaxPool2d{}, MaxPool3d{});
  if (pooling.family == Family::Average) return apply(AvgPool2d{}, AvgPool3d{});
  if (pooling.family == Family::AdaptiveMax) return apply(AdaptiveMaxPool2d{}, AdaptiveMaxPool3d{});
  if (pooling.family == Family::Fractional) {
    return apply(FractionalMaxPool2d{}, FractionalMaxPool3d{});
  }
  return apply(AdaptiveAvgPool2d{}, AdaptiveAvgPool3d{});
}

bool is_in_builtin_derivative() {
  const auto node = torch::autograd::get_current_node();
  return is_in_our_derivative || (node && node->is_traceable());
}

}  // namespace torchpool::aten
