#include <c10/util/Type.h>

#include "backend_module.h"
#include "cpu/cpu_kernels.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

const CpuKernels kernels;

// Maps each variant's name to whether it has run since the last call.
PyObject* take_variants(PyObject*, PyObject*) {
  PyObject* variants = PyDict_New();
  for (Variant* v = Variant::first; variants != nullptr && v != nullptr; v = v->next) {
    PyObject* has_run = v->has_run.exchange(false) ? Py_True : Py_False;
    const std::string name = c10::demangle(v->tag.name());
    if (PyDict_SetItemString(variants, name.c_str(), has_run) < 0) Py_CLEAR(variants);
  }
  return variants;
}

PyMethodDef methods[] = {{"take_variants", take_variants, METH_NOARGS, nullptr}, {}};

}  // namespace
}  // namespace torchpool::cpu

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cpu::kernels, torchpool::cpu::methods)
