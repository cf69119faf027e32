#include "switch/arguments.h"

#include <ATen/Context.h>
#include <c10/util/accumulate.h>

#include "ops/backend.h"
#include "ops/checks.h"
#include "ops/layout.h"
#include "ops/ordinary.h"
#include "switch/derivative.h"

namespace torchpool::aten {
namespace {

constexpr Refusal kUnusual = "unusual arguments";

// The types that both we and torch have a kernel for.
bool has_type(const Operator& op, const Tensor& input) {
  const bool is_cpu_forward = input.is_cpu() && op.role != Role::Backward;
  switch (input.scalar_type()) {
    case at::kFloat:
    case at::kDouble:
      return true;
    case at::kHalf:
    case at::kBFloat16:
      return !(input.is_cpu() && op.family == Family::Average && op.rank == 3);
    case at::kLong:
      if (is_cpu_forward && op.family == Family::Average) return true;
      [[fallthrough]];
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
      return is_cpu_forward && op.family == Family::Max && op.rank > 1;
    default:
      return false;
  }
}

Refusal check_tensors(const Operator& op, Arguments arguments) {
  const Tensor& input = input_of(op, arguments);
  if (!input.defined()) return kUnusual;
  if (!ops::has_kernels(input.device())) return "no kernels for this device";
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) continue;
    const Tensor& tensor = argument.toTensor();
    if (!tensor.defined()) return kUnusual;
    if (!ops::has_ordinary_keys(tensor.key_set())) return "not a plain dense tensor";
    if (tensor.numel() == 0) return "an empty tensor";
    if (&argument != &arguments[0] && tensor.is_same(samples_of(op, arguments))) continue;
    // Every other operand has the input's batch and channels.
    const int64_t dim = input.dim() - op.rank;
    if ((dim != 1 && dim != 2) || tensor.dim() != input.dim() ||
        tensor.device() != input.device() ||
        tensor.sizes().slice(0, dim) != input.sizes().slice(0, dim)) {
      return kUnusual;
    }
  }
  if (!has_type(op, input)) return "no kernel for this type";
  if (arguments[0].toTensor().scalar_type() != input.scalar_type()) return kUnusual;
  const bool has_indices =
      op.family == Family::Unpool || (op.role == Role::Backward && is_max(op.family));
  if (!has_indices) return nullptr;
  const c10::IValue& indices = op.family == Family::Unpool ? arguments[1] : arguments.back();
  return indices.toTensor().scalar_type() == at::kLong ? nullptr : kUnusual;
}

// Reads a length of at least `low` for each axis, or one for all if `repeats`.
bool read_axes(const c10::IValue& list, int64_t rank, bool repeats, int64_t low,
               Pooling::PerAxis& lengths) {
  const Arguments items = list.toListRef();
  if (static_cast<int64_t>(items.size()) != rank && !(repeats && items.size() == 1)) return false;
  lengths.fill(low);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const c10::IValue& item = items[axis % items.size()];
    if (!item.isInt() || item.toInt() < low || item.toInt() > ops::kMaxLength) return false;
    lengths[axis + (rank == 1)] = item.toInt();
  }
  return true;
}

bool read_sliding(const Operator& op, Arguments options, Pooling& p) {
  const c10::IValue& stride = options[1].toListRef().empty() ? options[0] : options[1];
  if (!read_axes(options[0], op.rank, true, 1, p.size) ||
      !read_axes(stride, op.rank, true, 1, p.stride) ||
      !read_axes(options[2], op.rank, true, 0, p.padding)) {
    return false;
  }
  // What torch refuses and our windows would take.
  for (int64_t axis = 0; axis < p.rank; ++axis) {
    const bool must_fit = op.family == Family::Average && op.rank == 3;
    if (2 * p.padding[axis] > p.size[axis]) return false;
    if (must_fit && p.size[axis] > p.shape[p.ndim - p.rank + axis]) return false;
    p.sides[2 * axis] = p.sides[2 * axis + 1] = p.padding[axis];
  }
  if (op.family == Family::Max) {
    p.ceil_mode = options[4].toBool();
    return read_axes(options[3], op.rank, true, 1, p.dilation);
  }
  p.dilation.fill(1);
  p.ceil_mode = options[3].toBool();
  p.count_include_pad = options[4].toBool();
  p.divisor_override = options[5].isNone() ? 0 : options[5].toInt();
  return options[5].isNone() || p.divisor_override != 0;
}

bool read_fractional(const Operator& op, Arguments arguments, Pooling& p) {
  const Arguments options = arguments.slice(1 + (op.role == Role::Backward));
  if (!read_axes(options[0], op.rank, false, 1, p.fractional_kernel) ||
      !read_axes(options[1], op.rank, false, 1, p.size)) {
    return false;
  }
  // In 3d, torch wants an element to spare.
  for (int64_t axis = 0; axis < p.rank && p.rank == 3; ++axis) {
    if (p.size[axis] + p.fractional_kernel[axis] > p.shape[p.ndim - p.rank + axis]) return false;
  }
  const Tensor& first = arguments[0].toTensor();
  if (op.role == Role::Backward) return first.sizes().slice(p.ndim - p.rank) == p.axes(p.size);
  const Tensor& samples = options[2].toTensor();
  return samples.dim() == 3 && samples.scalar_type() == first.scalar_type();
}

bool read_options(const Operator& op, Arguments arguments, Pooling& p) {
  const bool is_backward = op.role == Role::Backward;
  if (is_sliding(op.family)) return read_sliding(op, arguments.slice(1 + is_backward), p);
  if (is_backward) {
    const at::IntArrayRef lengths = arguments[0].toTensor().sizes().slice(p.ndim - p.rank);
    std::copy(lengths.begin(), lengths.end(), p.size.begin());
    return true;
  }
  if (op.family != Family::Unpool) return read_axes(arguments[1], op.rank, false, 1, p.size);
  return read_axes(arguments[2], op.rank, false, 1, p.size) &&
         (op.rank == 2 || (read_axes(arguments[3], op.rank, false, 1, p.stride) &&
                           read_axes(arguments[4], op.rank, false, 0, p.padding)));
}

// Whether torch's result follows a channels-last input. Otherwise it is contiguous.
bool follows_format(const Operator& op, const Tensor& input) {
  if (op.family == Family::Unpool) return op.rank == 2 && input.is_cpu();
  if (op.rank == 1) return !input.is_cpu() || ops::is_differentiated(input);
  return op.rank == 2 || op.family == Family::Max || is_mean(op);
}

// On a GPU, the gradient of an adaptive average stays contiguous if that is channels-last too.
bool prefers_contiguous(const Operator& op, const Tensor& input) {
  return op.family == Family::AdaptiveAverage && input.is_cuda() &&
         (input.size(1) == 1 || input.size(-2) * input.size(-1) == 1);
}

// For having no deterministic kernel.
bool torch_may_refuse(const Operator& op) {
  return (op.role == Role::Backward || op.family == Family::Unpool) &&
         at::globalContext().deterministicAlgorithms();
}

// Whether the pooled dimensions are one run of memory, or one run of pixels.
bool is_read_in_place(const Tensor& input, const Pooling& p) {
  int64_t expected = p.input_channels_last ? input.stride(-1) : 1;
  for (int64_t dim = p.ndim - 1; dim >= p.ndim - p.rank; --dim) {
    if (input.size(dim) > 1 && input.stride(dim) != expected) return false;
    expected *= input.size(dim);
  }
  return ops::Layout(input, p.ndim - p.rank, p.rank, p.input_channels_last)
      .as_slice(input)
      .has_value();
}

}  // namespace

Refusal read(const Operator& op, Arguments arguments, Pooling& p) {
  if (const Refusal refusal = check_tensors(op, arguments)) return refusal;
  const Tensor& given = input_of(op, arguments);
  const Tensor input = op.rank == 1 ? given.unsqueeze(-2) : given;
  p = {op.family, std::max<int64_t>(op.rank, 2), input.dim()};
  std::copy(input.sizes().begin(), input.sizes().end(), p.shape.begin());
  // Its results are always contiguous, and its operator finds the input's format.
  if (op.family == Family::Fractional)
    return read_fractional(op, arguments, p) ? nullptr : kUnusual;
  if (!read_options(op, arguments, p)) return kUnusual;

  const bool is_contiguous = input.suggest_memory_format() == at::MemoryFormat::Contiguous;
  const bool is_batched = p.ndim == p.rank + 2;
  p.is_mean = is_mean(op);
  p.input_channels_last = is_batched && !is_contiguous;
  p.output_channels_last = p.input_channels_last && follows_format(op, given);
  p.gradient_channels_last = p.output_channels_last && !p.is_mean && !prefers_contiguous(op, input);
  if (p.is_mean && !is_read_in_place(input, p)) return "torch's mean needs no copy of this view";
  // What torch makes of a lone volume in some other order depends on its release and the device.
  const bool is_odd_volume = op.rank == 3 && !is_batched &&
                             (!is_contiguous || (!input.is_contiguous() && input.stride(0) == 1));
  if (torch_may_refuse(op)) return nullptr;
  if (is_odd_volume) return "an unbatched volume with unusual strides";
  // Ours takes two more passes to choose among equal indices, where torch's threads just race.
  if (op.family == Family::Unpool && input.is_cuda()) return "its unpooling is faster on a GPU";
  return nullptr;
}

bool takes_indices(const Operator& op, const Pooling& p, const Tensor& indices) {
  if (op.family == Family::Fractional) {
    if (is_in_builtin_derivative()) return true;
    if (!indices.is_cpu()) return torch_may_refuse(op);
    // Here our kernel follows any index in the volume, and torch's refuses the others.
    const auto [least, most] = indices.aminmax();
    const int64_t volume = c10::multiply_integers(p.input_shape().slice(p.ndim - p.rank));
    return least.item<int64_t>() >= 0 && most.item<int64_t>() < volume;
  }
  if (indices.is_cpu()) return p.windows_hold(indices);
  // A GPU cannot tell without a synchronisation, except by asserting. But torch's kernel for 2d
  // windows ignores other indices too, and a derivative has those of its forward pass.
  if ((op.family == Family::Max && op.rank == 2) || is_in_builtin_derivative()) return true;
  return torch_may_refuse(op) && p.windows_hold(indices);
}

std::vector<c10::IValue> backward_options(const Pooling& p) {
  if (p.family == Family::Fractional) return {p.axes(p.fractional_kernel), p.axes(p.size)};
  if (!is_sliding(p.family)) return {};
  std::vector<c10::IValue> options{p.axes(p.size), p.axes(p.stride), p.axes(p.padding)};
  if (p.family == Family::Max) options.emplace_back(p.axes(p.dilation));
  options.emplace_back(p.ceil_mode != 0);
  if (p.family == Family::Average) {
    options.emplace_back(p.count_include_pad != 0);
    options.push_back(p.divisor_override != 0 ? c10::IValue(p.divisor_override) : c10::IValue());
  }
  return options;
}

}  // namespace torchpool::aten
