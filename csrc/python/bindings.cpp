// The Python module. Each operator is bound under its name, with its schema's arguments.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/bit_cast.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <cstring>

#include "ops/ordinary.h"
#include "ops/table.h"
#include "python/host.h"
#include "switch/switch.h"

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
    std::conditional_t<
        std::is_same_v<Parameter, WeightList>, const std::vector<double>&,
        std::conditional_t<std::is_same_v<Parameter, const at::Scalar&>, Number, Parameter>>>;

template <class T>
const T& to_argument(const T& value) {
  return value;
}

at::Scalar to_argument(Number number) {
  return std::visit([](auto value) { return at::Scalar(value); }, number);
}

template <class Result, class... Parameters, class Call>
void bind_call(py::module_& module, const char* name, const Call& call) {
  module.def(name, [call](FromPython<Parameters>... arguments) -> Result {
    HANDLE_TH_ERRORS
    const py::gil_scoped_release no_gil;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call(to_argument(arguments)...);
    END_HANDLE_TH_ERRORS_PYBIND
  });
}

// Calls go through the dispatcher, so that fake tensors, modes and views work, but below autograd,
// which is the business of the calling Function.
template <class Result, class... Parameters>
void bind(py::module_& module, const char* name, Result (*)(Parameters...)) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow(c10::str("torchpool::_", name).c_str(), "")
                      .typed<Result(Parameters...)>();
  bind_call<Result, Parameters...>(module, name,
                                   [op](Parameters... arguments) { return op.call(arguments...); });
}

template <class Result, class... Parameters>
void bind_short_cut(py::module_& module, const char* name, Result (*function)(Parameters...)) {
  bind_call<Result, Parameters...>(module, name, function);
}

// Spells out a call's arguments. Each `add` returns false for a value that it cannot.
class CallKey {
 public:
  void add(char kind, int64_t number) {
    char field[1 + sizeof(number)] = {kind};
    std::memcpy(field + 1, &number, sizeof(number));
    bytes_.append(std::begin(field), std::end(field));
  }

  // None, a bool, a number, a string, or a nest of tuples and lists of them.
  bool add(PyObject* value, int depth = 0) {
    constexpr int kDeepest = kAxes;  // That of a footprint.
    if (value == Py_None || PyBool_Check(value)) {
      bytes_.push_back(value == Py_None ? 'N' : value == Py_True ? 'T' : 'F');
      return true;
    }
    if (PyLong_CheckExact(value)) {
      int overflow;
      add('i', PyLong_AsLongLongAndOverflow(value, &overflow));
      return overflow == 0;
    }
    if (PyFloat_CheckExact(value)) {
      add('f', c10::bit_cast<int64_t>(PyFloat_AS_DOUBLE(value)));
      return true;
    }
    if (PyUnicode_CheckExact(value) && PyUnicode_IS_ASCII(value)) {
      const char* const text = static_cast<const char*>(PyUnicode_DATA(value));
      add('s', PyUnicode_GET_LENGTH(value));
      bytes_.append(text, text + PyUnicode_GET_LENGTH(value));
      return true;
    }
    if (depth == kDeepest || !(PyTuple_Check(value) || PyList_CheckExact(value))) return false;
    const auto items = items_of(value);
    add('(', static_cast<int64_t>(items.size()));
    return std::all_of(items.begin(), items.end(),
                       [&](PyObject* item) { return add(item, depth + 1); });
  }

  // A tensor's rank and how it lies in memory, but not its lengths, which change from call to call.
  bool add_tensor(PyObject* value) {
    if (!THPVariable_Check(value)) return false;
    const Tensor& tensor = THPVariable_Unpack(value);
    if (tensor.key_set().has(c10::DispatchKey::Python) ||
        tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() ||
        tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized()) {
      return false;
    }
    add('t', tensor.dim());
    if (tensor.is_contiguous()) return true;
    bytes_.push_back(tensor.is_non_overlapping_and_dense() ? 'D' : 'G');
    const at::IntArrayRef strides = tensor.strides(), lengths = tensor.sizes();
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      // Its stride's place among them all, where 0 is kept for a stride of 0.
      const auto place = std::count_if(strides.begin(), strides.end(), [&](int64_t other) {
        return 0 < other && other <= strides[dim];
      });
      add(lengths[dim] == 1 ? '1' : 'n', place);
    }
    return true;
  }

  py::bytes bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  c10::SmallVector<char, 256> bytes_;
};

// Equal for two calls if the argument rules cannot tell them apart, or None if that is unknown.
// `tensors` names the leading parameters, which take tensors.
py::object call_key(const py::tuple& arguments, const py::dict& keywords,
                    const py::tuple& tensors) {
  HANDLE_TH_ERRORS
  CallKey key;
  const auto values = items_of(arguments);
  const size_t count = items_of(tensors).size();
  for (size_t i = 0; i < values.size(); ++i) {
    if (!(i < count ? key.add_tensor(values[i]) : key.add(values[i]))) return py::none();
  }
  key.add('=', static_cast<int64_t>(keywords.size()));
  for (const auto [name, value] : keywords) {
    const bool is_tensor = values.size() < count && tensors.contains(name);
    if (!key.add(name.ptr()) || !(is_tensor ? key.add_tensor(value.ptr()) : key.add(value.ptr()))) {
      return py::none();
    }
  }
  return key.bytes();
  END_HANDLE_TH_ERRORS_PYBIND
}

// Each pooled axis's (output length, padding before, padding after, padding to fill after).
auto resolve_windows(const Tensor& input, int64_t dim, std::string_view mode, const Sizes& size,
                     const Sizes& stride, const Sizes& padding, const Sizes& dilation,
                     bool channels_last) {
  HANDLE_TH_ERRORS
  const Windows windows(input, {dim, mode, size, stride, padding, dilation, channels_last});
  std::vector<std::array<c10::SymInt, 4>> axes;
  for (const c10::SymInt& length : windows.output_size()) {
    const auto [before, after] = windows.padding(axes.size());
    axes.push_back({length, before, after, windows.padding_to_fill(axes.size()).second});
  }
  return axes;
  END_HANDLE_TH_ERRORS_PYBIND
}

void trace_integer(const std::string& name, const Tensor& value) {
  torch::jit::tracer::ArgumentStash::stashValue(name, 0, value, c10::IntType::get());
}

void use_kernels(const std::string& name, const std::optional<py::capsule>& capsule) {
  static const TorchHost cpu(c10::kCPU), gpu(c10::kCUDA);
  const c10::Device device(name);
  if (!capsule) return register_kernels(device, nullptr);
  auto* backend =
      static_cast<Backend*>(PyCapsule_GetPointer(capsule->ptr(), Kernels::kCapsuleName));
  if (backend == nullptr) throw py::error_already_set();
  backend->host = device.is_cpu() ? &cpu : &gpu;
  register_kernels(device, &backend->kernels);
}

void on_new_gpu(py::function function) {
  static py::handle settle;  // Never released: the interpreter may be gone by then.
  settle = function.release();
  on_new_device([](c10::Device device) {
    const py::gil_scoped_acquire gil;
    settle(static_cast<int>(device.index()));
  });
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
  for_each_operator(
      [&](const char* name, auto function, const std::string&) { bind(module, name, function); });
  bind_short_cut(module, "gem_pool", flat<gem_pool>);
  bind_short_cut(module, "statistic_gradient", flat<statistic_gradient>);
  module.def("has_tangent", has_tangent);
  module.def("is_ordinary", is_ordinary);
  module.def("is_differentiated", is_differentiated);
  module.def("check_storage", check_storage);
  module.def("call_key", call_key);
  module.def("resolve_windows", resolve_windows);
  module.def("trace_size", torch::jit::tracer::ArgumentStash::stashIntArrayRefElem);
  module.def("trace_integer", trace_integer);
  module.def("use_kernels", use_kernels);
  module.def("on_new_gpu", on_new_gpu);
  module.def("has_kernels", has_kernels);
  py::list limits;
  for (const auto [name, low, high] : kWindowLimits) limits.append(py::make_tuple(name, low, high));
  module.attr("WINDOW_LIMITS") = py::tuple(limits);
  torchpool::aten::bind_switch(module);
}
