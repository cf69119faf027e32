// The Python module. Each operator is bound under its name, with its schema's arguments.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <cstring>

#include "aten/switch.h"
#include "ops/backend.h"
#include "ops/checks.h"
#include "ops/ordinary.h"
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

// As is_channels_last in _layout.py, which compilers have to be able to trace.
bool is_channels_last(const Tensor& tensor) {
  const int64_t ndim = tensor.dim();
  if (ndim < 3 || tensor.is_contiguous()) return false;
  const at::IntArrayRef strides = tensor.strides();
  const bool ordered = 0 < strides[1] && strides[1] <= strides.back() && strides[2] <= strides[0] &&
                       std::is_sorted(strides.begin() + 2, strides.end(), std::greater());
  // The stride of a dimension of length 1 can be anything.
  const Layout layout(tensor, 2, ndim - 2, /*channels_last=*/true);
  bool dense = true;
  for (int64_t place = ndim - 1, expected = 1; place >= 0; --place) {
    const int64_t dim = layout.dim_at(place);
    dense = dense && (tensor.size(dim) == 1 || strides[dim] == expected);
    expected *= tensor.size(dim);
  }
  return ordered || dense;
}

// Spells out values that are None, bools, ints, strings, or short nests of tuples and lists of
// them. `add` returns false for anything else.
class CallKey {
 public:
  void add(char kind, int64_t number) {
    char field[1 + sizeof(number)] = {kind};
    std::memcpy(field + 1, &number, sizeof(number));
    bytes_.append(std::begin(field), std::end(field));
  }

  bool add(PyObject* value, int depth = 0) {
    constexpr int kDeepest = 2;  // Padding, then its pairs.
    if (value == Py_None || PyBool_Check(value)) {
      bytes_.push_back(value == Py_None ? 'N' : value == Py_True ? 'T' : 'F');
      return true;
    }
    if (PyLong_CheckExact(value)) {
      int overflow;
      add('i', PyLong_AsLongLongAndOverflow(value, &overflow));
      return overflow == 0;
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

  py::bytes bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  c10::SmallVector<char, 256> bytes_;
};

// Equal for two calls if the argument rules cannot tell them apart, or None if that is unknown.
// The first argument is the input, of which the rules see only the rank and the memory format.
py::object call_key(const py::tuple& arguments, const py::dict& keywords) {
  HANDLE_TH_ERRORS
  const auto values = items_of(arguments);
  py::detail::make_caster<Tensor> caster;
  if (values.empty() || !caster.load(values[0], /*convert=*/false)) return py::none();
  const Tensor& input = caster;
  if (input.key_set().has(c10::DispatchKey::Python) ||
      input.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || input.layout() != at::kStrided ||
      input.is_nested() || input.is_quantized()) {
    return py::none();
  }
  CallKey key;
  key.add(is_channels_last(input) ? 'L' : 'C', input.dim());
  for (PyObject* const value : values.slice(1)) {
    if (!key.add(value)) return py::none();
  }
  key.add('=', static_cast<int64_t>(keywords.size()));
  for (const auto [name, value] : keywords) {
    if (!key.add(name.ptr()) || !key.add(value.ptr())) return py::none();
  }
  return key.bytes();
  END_HANDLE_TH_ERRORS_PYBIND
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

void trace_integer(const std::string& name, const Tensor& value) {
  torch::jit::tracer::ArgumentStash::stashValue(name, 0, value, c10::IntType::get());
}

void use_kernels(const std::string& device, const std::optional<py::capsule>& capsule) {
  const void* kernels =
      capsule ? PyCapsule_GetPointer(capsule->ptr(), Kernels::kCapsuleName) : nullptr;
  if (capsule && kernels == nullptr) throw py::error_already_set();
  register_kernels(c10::Device(device), static_cast<const Kernels*>(kernels));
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
  module.def("call_key", call_key);
  module.def("resolve_windows", resolve_windows);
  module.def("trace_size", torch::jit::tracer::ArgumentStash::stashIntArrayRefElem);
  module.def("trace_integer", trace_integer);
  module.def("use_kernels", use_kernels);
  module.def("has_kernels", has_kernels);
  module.attr("MAX_LENGTH") = kMaxLength;
  torchpool::aten::bind_switch(module);
}
