#include "aten/derivative.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstring>

#include "aten/arguments.h"
#include "ops/layout.h"
#include "ops/ordinary.h"

namespace torchpool::aten {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

using Fields = std::array<int64_t, sizeof(Pooling) / sizeof(int64_t)>;
static_assert(std::has_unique_object_representations_v<Pooling>);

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
    // These are constants, which a transform or a mode must not wrap.
    const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                                 c10::default_excluded_set);
    // The operator reads only the input's shape and strides.
    const at::TensorOptions options = at::device(grad_output.device()).dtype(grad_output.dtype());
    const c10::SymIntArrayRef shape = c10::fromIntArrayRefSlow(p.input_shape());
    input = ops::Layout(grad_output, p.ndim - p.rank, p.rank, p.gradient_channels_last)
                .allocate(shape, options);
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
  backward_operator(p).callBoxed(stack);
  return stack[0].toTensor();
}

// Not passed as tensors, which autograd would take for inputs.
struct Pooled {
  const Pooling& pooling;
  const Tensor &output, &taps;
};

}  // namespace

struct Pool : torch::autograd::Function<Pool> {
  static Tensor forward(AutogradContext* context, const Tensor& /*input*/, const Pooled& pooled) {
    Fields fields;
    std::memcpy(fields.data(), &pooled.pooling, sizeof(Pooling));
    context->saved_data["pooling"] = at::IntArrayRef(fields);
    if (pooled.taps.defined()) context->save_for_backward({pooled.taps});
    return pooled.output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    Pooling p;
    std::memcpy(&p, context->saved_data["pooling"].toIntVector().data(), sizeof(Pooling));
    const Tensor taps = is_max(p.family) ? context->get_saved_variables()[0] : Tensor();
    const Tensor& grad = grads[0];
    const bool is_direct =
        ops::is_ordinary(grad) && !c10::GradMode::is_enabled() && !ops::has_tangent(grad);
    return {is_direct ? p.backward(grad, taps) : backward_through_torch(p, grad, taps), Tensor()};
  }
};

Tensor record(const Pooling& pooling, const Tensor& input, const Tensor& output,
              const Tensor& taps) {
  return Pool::apply(input, Pooled{pooling, output, taps});
}

}  // namespace torchpool::aten
