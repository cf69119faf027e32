// The Python module. Each operator is bound under its name, with its schema's arguments.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/utils/pybind.h>

#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {
namespace {

// A list of sizes. torch's own caster asks of every element whether it is symbolic, which for a
// small tensor takes longer than the kernel.
struct Sizes {
  c10::SmallVector<c10::SymInt, 2 * kAxes> values;
  operator c10::SymIntArrayRef() const { return values; }
};

// Of a tuple or a list, without making an iterator.
c10::ArrayRef<PyObject*> items_of(py::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()),
          static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

// torch has no caster for at::Scalar.
using Number = std::variant<int64_t, double>;

template <class Parameter>
using FromPython = std::conditional_t<
    std::is_same_v<Parameter, c10::SymIntArrayRef>, const Sizes&,
    std::conditional_t<std::is_same_v<Parameter, const at::Scalar&>, Number, Parameter>>;

template <class T>
const T& to_argument(const T& value) {
  return value;
}

at::Scalar to_argument(Number number) {
  return std::visit([](auto value) { return at::Scalar(value); }, number);
}

// Calls go through the dispatcher, so that fake tensors, modes and views work, but below autograd,
// which is the business of the calling Function.
template <class Result, class... Parameters>
void bind(py::module_& module, const char* name, Result (*)(Parameters...)) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow(c10::str("torchpool::_", name).c_str(), "")
                      .typed<Result(Parameters...)>();
  module.def(name, [op](FromPython<Parameters>... arguments) -> Result {
    HANDLE_TH_ERRORS
    const py::gil_scoped_release no_gil;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return op.call(to_argument(arguments)...);
    END_HANDLE_TH_ERRORS_PYBIND
  });
}

// A plain CPU or CUDA tensor, with no tracer, transform or mode waiting to see what is done to it.
bool is_ordinary(const Tensor& tensor) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kOrdinary{
      Key::CPU,         Key::CUDA,         Key::AutogradCPU,     Key::AutogradCUDA,
      Key::AutocastCPU, Key::AutocastCUDA, Key::ADInplaceOrView, Key::BackendSelect};
  return kOrdinary.isSupersetOf(tensor.key_set() |
                                c10::impl::tls_local_dispatch_key_set().included_);
}

// In either mode. Python's record of the dual level is not kept up while a graph is compiled.
bool is_differentiated(const Tensor& tensor) {
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) ||
         tensor._fw_grad(/*level=*/0).defined();
}

// Ints, strings, None and tuples of them: what cannot change, and equals nothing of another type.
// Bools equal ints, so they pass only at the top, where the cache can tell types apart.
bool is_cacheable(py::handle value, int depth = 0) {
  PyObject* const object = value.ptr();
  if (!PyTuple_Check(object)) {
    return PyLong_CheckExact(object) || PyUnicode_CheckExact(object) || object == Py_None ||
           (depth == 1 && PyBool_Check(object));
  }
  constexpr int kDeepest = 2;  // The arguments, then padding, then its pairs.
  const auto items = items_of(value);
  return depth <= kDeepest && std::all_of(items.begin(), items.end(), [depth](PyObject* item) {
           return is_cacheable(item, depth + 1);
         });
}

// Each pooled axis's (output length, padding before, padding after).
auto resolve_windows(const Tensor& input, int64_t dim, std::string_view mode, const Sizes& size,
                     const Sizes& stride, const Sizes& padding, const Sizes& dilation,
                     bool channels_last) {
  HANDLE_TH_ERRORS
  const Windows windows(input, std::nullopt, TORCHPOOL_WINDOWS_ARGUMENTS);
  std::vector<std::tuple<c10::SymInt, c10::SymInt, c10::SymInt>> axes;
  for (const c10::SymInt& length : windows.output_size()) {
    const auto [before, after] = windows.padding(axes.size());
    axes.emplace_back(length, before, after);
  }
  return axes;
  END_HANDLE_TH_ERRORS_PYBIND
}

void use_kernels(const std::string& device, const py::capsule& capsule) {
  const void* kernels = PyCapsule_GetPointer(capsule.ptr(), Kernels::kCapsuleName);
  if (kernels == nullptr) throw py::error_already_set();
  register_kernels(c10::Device(device).type(), *static_cast<const Kernels*>(kernels));
}

}  // namespace
}  // namespace torchpool::ops

template <>
struct pybind11::detail::type_caster<torchpool::ops::Sizes> {
  PYBIND11_TYPE_CASTER(torchpool::ops::Sizes, const_name("Sequence[int]"));

  bool load(handle source, bool convert) {
    if (!PyTuple_Check(source.ptr()) && !PyList_Check(source.ptr())) return false;
    for (const handle item : torchpool::ops::items_of(source)) {
      if (make_caster<int64_t> plain; PyLong_CheckExact(item.ptr())) {
        if (!plain.load(item, convert)) return false;
        value.values.emplace_back(cast_op<int64_t>(plain));
      } else {
        make_caster<c10::SymInt> symbolic;
        if (!symbolic.load(item, convert)) return false;
        value.values.push_back(cast_op<c10::SymInt>(symbolic));
      }
    }
    return true;
  }
};

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using namespace torchpool::ops;
  bind(module, "max_pool", max_pool);
  bind(module, "max_pool_with_taps", max_pool_with_taps);
  bind(module, "scatter_taps", scatter_taps);
  bind(module, "gather_taps", gather_taps);
  bind(module, "taps_to_indices", taps_to_indices);
  bind(module, "avg_pool", avg_pool);
  bind(module, "avg_pool_transpose", avg_pool_transpose);
  bind(module, "unpool", unpool);
  bind(module, "unpool_transpose", unpool_transpose);
  bind(module, "dilate", dilate);
  module.def("is_ordinary", is_ordinary);
  module.def("is_differentiated", is_differentiated);
  module.def("is_cacheable", [](py::handle arguments) { return is_cacheable(arguments); });
  module.def("resolve_windows", resolve_windows);
  module.def("trace_size", torch::jit::tracer::ArgumentStash::stashIntArrayRefElem);
  module.def("use_kernels", use_kernels);
}
