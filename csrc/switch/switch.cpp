// Each kernel replaces one of torch's under the same dispatch key, so that tracers and compilers,
// which ask what keys an operator has, find what they always did. There are two levels:
//  - Under the CPU and CUDA keys only the arithmetic changes. That serves every call, whatever
//    transforms, modes and subclasses it has passed through.
//  - Above autograd, calls on ordinary tensors also go without int64 indices and a saved input.
#include "switch/switch.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/Resize.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <atomic>
#include <mutex>

#include "ops/ordinary.h"
#include "switch/arguments.h"
#include "switch/derivative.h"

namespace torchpool::aten {
namespace {

namespace py = pybind11;
using c10::DispatchKey;
using torch::jit::Stack;

// Whose kernels a thread's calls run on.
enum class Route {
  Switch,  // As `enabled_devices` says.
  Torch,
  Ours,
  Rectified,  // Turns into Ours once a max has been served, followed by a ReLU.
};

constexpr int kCpuBit = 1, kCudaBit = 2;
std::atomic<int> enabled_devices = 0;
thread_local Route route = Route::Switch;

// Is told of each outermost forward call, and returns what to tell of its result.
std::atomic<PyObject*> observer = nullptr;
std::mutex observer_mutex;  // Free-threaded Python has no GIL to keep it alive while it is read.
thread_local bool is_being_observed = false;

py::object current_observer() {
  const std::lock_guard lock(observer_mutex);
  return py::reinterpret_borrow<py::object>(observer.load());
}

// A checkpoint runs the forward pass again and expects the same tensors to be saved. By then the
// switch may have been thrown, so both runs have to save what torch does.
bool is_checkpointing() {
  const auto hooks = at::SavedTensorDefaultHooks::get_hooks();
  if (!hooks) return false;
  const py::gil_scoped_acquire gil;
  // torch has no way to ask, so this looks for the module's own globals behind any decorator.
  const py::handle pack = hooks->first.ptr(getPyInterpreter());
  const py::object function = py::module_::import("inspect").attr("unwrap")(pack);
  const py::object globals = py::module_::import("torch.utils.checkpoint").attr("__dict__");
  return py::getattr(function, "__globals__", py::none()).is(globals);
}

// Of the kinds that pooling's schemas hold. torch's general converter is slow to compile.
py::object to_python(const c10::IValue& value) {
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (!value.isList()) return py::none();
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(to_python(item));
  return items;
}

// A window that ReLU turns off has no winner, so the backward pass needs nothing but the taps.
void rectify(const Tensor& output, const Tensor& taps) {
  static_assert(kNoTap == static_cast<uint8_t>(-1) && kNoIndex == -1);
  output.relu_();
  if (!taps.defined()) return;
  if (output.is_cpu()) {
    // Here torch's casts are several times as fast as its comparisons. On a GPU, launches count.
    taps.bitwise_or_(output.to(at::kBool).to(taps.scalar_type()).sub_(1));
  } else {
    taps.masked_fill_(output.eq(0), taps.scalar_type() == at::kByte ? kNoTap : kNoIndex);
  }
}

Stack pool(const Operator& op, const Pooling& pooling, Arguments arguments, bool records,
           bool rectifies) {
  const Tensor& given = input_of(op, arguments);
  const Tensor input = op.rank == 1 ? given.unsqueeze(-2) : given;
  const bool with_indices = is_max(op.family) && op.role == Role::Forward;
  // A GPU has so little to do for each element of such a call that decoding taps would show.
  const bool skips_taps =
      with_indices && input.is_cuda() && !rectifies && !(records && pooling.windows_overlap());
  const Winners winners = skips_taps                ? Winners::Indices
                          : records || with_indices ? Winners::Taps
                                                    : Winners::None;
  Tensor output, taps, indices;
  {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    std::tie(output, taps) = pooling.forward(input, samples_of(op, arguments), winners);
    if (with_indices) indices = pooling.indices_of(taps);
  }
  if (rectifies) rectify(output, records ? taps : Tensor());
  if (records) output = record(pooling, input, output, taps);
  if (op.rank == 1) output = records ? output.squeeze(-2) : output.squeeze_(-2);
  return with_indices ? Stack{output, indices} : Stack{output};
}

// For an `out=` overload. Returns false if torch is to judge the `outs`.
bool copy_results(Stack& results, Arguments outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor &out = outs[i].toTensor(), &result = results[i].toTensor();
    if (!ops::has_ordinary_keys(out.key_set()) || out.dtype() != result.dtype() ||
        out.device() != result.device()) {
      return false;
    }
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor &out = outs[i].toTensor(), result = results[i].toTensor();
    if (at::native::resize_output(out, result.sizes())) {
      out.as_strided_(result.sizes(), result.strides());
    }
    results[i] = out.copy_(result);
  }
  return true;
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const Operator& op, const c10::OperatorHandle& handle, bool is_above_autograd,
         c10::SafeKernelFunction original)
      : op_(op),
        outs_(handle.schema().is_mutable() ? handle.schema().returns().size() : 0),
        is_above_autograd_(is_above_autograd),
        original_(std::move(original)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack* stack) {
    const Arguments all = torch::jit::last(*stack, handle.schema().arguments().size());
    const Arguments arguments = all.slice(0, all.size() - outs_);
    const int device = input_of(op_, arguments).is_cuda() ? kCudaBit : kCpuBit;
    const bool is_on = route == Route::Switch ? enabled_devices & device : route != Route::Torch;
    const auto run = [&] {
      std::optional<Stack> results = is_on ? serve(keys, arguments) : std::nullopt;
      if (results && copy_results(*results, all.slice(arguments.size()))) {
        torch::jit::drop(*stack, all.size());
        stack->insert(stack->end(), results->begin(), results->end());
      } else {
        original_.callBoxed(handle, keys, stack);
      }
    };
    if (observer == nullptr || !is_reported(arguments)) return run();

    Pooling unused;
    const Refusal refusal = read(op_, arguments, unused);
    const py::gil_scoped_acquire gil;
    const py::object start = current_observer();
    if (!start) return run();
    py::list values;
    for (const c10::IValue& argument : arguments) values.append(to_python(argument));
    const py::object finish = start(op_.name, values, refusal);
    {
      const py::gil_scoped_release no_gil;
      is_being_observed = true;
      const auto reset = c10::make_scope_exit([] { is_being_observed = false; });
      run();
    }
    finish((*stack)[stack->size() - handle.schema().returns().size()].toTensor());
  }

 private:
  // An adaptive average to another size than 1 is met again as the operator that torch passes it
  // to, after any autocast.
  bool is_passed_on(Arguments arguments) const {
    const auto is_one = [](const c10::IValue& size) { return size.isInt() && size.toInt() == 1; };
    if (!is_mean(op_)) return false;
    const Arguments sizes = arguments[1].toListRef();
    return !std::all_of(sizes.begin(), sizes.end(), is_one);
  }

  // A call on a wrapper is reported when it comes by again with the tensor inside. One that has
  // been given a route, as by `fuse`, has nothing to gain from the switch.
  bool is_reported(Arguments arguments) const {
    return !is_being_observed && route == Route::Switch && op_.role != Role::Backward &&
           !is_passed_on(arguments) && !at::isTensorSubclassLike(arguments[0].toTensor());
  }

  // The results, unless the call is left to torch's kernel.
  std::optional<Stack> serve(c10::DispatchKeySet keys, Arguments arguments) const {
    const Tensor& input = input_of(op_, arguments);
    bool records = false;
    if (is_above_autograd_) {
      // torch's derivative of unpooling keeps nothing that ours would not.
      if (op_.family == Family::Unpool || !ops::is_ordinary(input) || ops::has_tangent(input) ||
          is_passed_on(arguments)) {
        return std::nullopt;
      }
      const Tensor samples = samples_of(op_, arguments);
      if (samples.defined() && ops::is_differentiated(samples)) return std::nullopt;
      records = keys.has(DispatchKey::AutogradFunctionality) && ops::is_differentiated(input);
      // torch's mean saves no tensor either.
      if (records && route == Route::Switch && !is_mean(op_) && is_checkpointing()) {
        return std::nullopt;
      }
    }
    Pooling pooling;
    if (read(op_, arguments, pooling)) return std::nullopt;
    try {
      if (op_.family == Family::Unpool) {
        return Stack{pooling.unpool(input, arguments[1].toTensor())};
      }
      if (op_.role != Role::Backward) {
        const bool rectifies =
            route == Route::Rectified && is_above_autograd_ && is_max(op_.family);
        Stack results = pool(op_, pooling, arguments, records, rectifies);
        if (rectifies) route = Route::Ours;
        return results;
      }
      const Tensor indices = is_max(op_.family) ? arguments.back().toTensor() : Tensor();
      if (indices.defined() && !takes_indices(op_, pooling, indices)) return std::nullopt;
      return Stack{pooling.backward(arguments[0].toTensor(), indices)};
    } catch (const c10::ValueError&) {
      return std::nullopt;  // The caller expects torch's words for it.
    }
  }

  const Operator& op_;
  const size_t outs_;  // How many arguments at the end take the results.
  const bool is_above_autograd_;
  const c10::SafeKernelFunction original_;
};

c10::OperatorName out_overload(const Operator& op) {
  std::string name = op.name;
  if (const size_t at = name.find("::_"); at != std::string::npos) name.erase(at + 2, 1);
  if (op.role == Role::Backward) return {name, "grad_input"};
  return {name, op.family == Family::Fractional ? "output" : "out"};
}

// One of torch's kernels that is yet to be replaced.
struct Place {
  const Operator* op;
  c10::OperatorHandle handle;
  DispatchKey key;
  DispatchKey found_under;  // An alias key's kernel is found under a key that it stands for.

  // By another library, which may take its kernel away again and leave ours with none to call.
  bool is_overridden() const {
    const bool is_alias = key != found_under;
    const std::string shadowed = c10::str('\n', key, is_alias ? "[alias]" : "", " (inactive)");
    return (is_alias && handle.hasKernelForDispatchKey(found_under)) ||
           handle.dumpState().find(shadowed) != std::string::npos;
  }
};

std::vector<Place> all_places() {
  std::vector<Place> places;
  for (const Operator& op : kOperators) {
    const auto add = [&](const c10::OperatorHandle& handle, DispatchKey key, DispatchKey under) {
      if (handle.hasKernelForDispatchKey(key)) places.push_back({&op, handle, key, under});
    };
    const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(op.name, "");
    if (op.role == Role::Composite) {
      add(handle, DispatchKey::CompositeImplicitAutograd, DispatchKey::CPU);
      continue;
    }
    if (op.role == Role::Forward) add(handle, DispatchKey::Autograd, DispatchKey::AutogradCPU);
    const auto with_out = c10::Dispatcher::singleton().findSchema(out_overload(op));
    for (const DispatchKey key : {DispatchKey::CPU, DispatchKey::CUDA}) {
      add(handle, key, key);
      if (with_out) add(*with_out, key, key);
    }
  }
  return places;
}

// The kernels are never removed: the dispatcher's tables cannot safely change under a thread that
// is calling through them. While the switch is off they only pass calls on.
void install() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  static std::vector<Place> waiting = all_places();
  static torch::Library& library =
      *new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard overriding_is_meant(&silence);
  for (const Place& place : std::exchange(waiting, {})) {
    if (place.is_overridden()) {
      waiting.push_back(place);
      continue;
    }
    const auto& [op, handle, key, found_under] = place;
    auto kernel = std::make_unique<Kernel>(*op, handle, key != found_under,
                                           handle.getComputedKernelForDispatchKey(found_under));
    library.impl(c10::toString(handle.operator_name()).c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
  }
}

}  // namespace

void bind_switch(py::module_& module) {
  py::enum_<Route>(module, "Route", py::module_local())
      .value("SWITCH", Route::Switch)
      .value("TORCH", Route::Torch)
      .value("OURS", Route::Ours)
      .value("RECTIFIED", Route::Rectified);
  module.attr("DEVICE_BITS") = py::dict(py::arg("cpu") = kCpuBit, py::arg("cuda") = kCudaBit);
  module.def("is_enabled", [] { return enabled_devices != 0; });
  // Each of these returns the setting that it replaces.
  module.def("set_enabled", [](int devices) {
    if (devices != 0) install();
    return enabled_devices.exchange(devices);
  });
  module.def("set_route", [](Route next) {
    static std::once_flag once;  // This is called for every fused pair.
    std::call_once(once, install);
    return std::exchange(route, next);
  });
  module.def("set_observer", [](py::object next) {
    install();
    const std::lock_guard lock(observer_mutex);
    PyObject* const previous = observer.exchange(next.is_none() ? nullptr : next.release().ptr());
    return previous ? py::reinterpret_steal<py::object>(previous) : py::none();
  });
}

}  // namespace torchpool::aten
