#include <iterator>

#include "backend_module.h"
#include "cpu/cpu_kernels.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

const CpuKernels kernels;

// Maps each variant's name to whether it has run since the last call.
PyObject* take_variants(PyObject*, PyObject*) {
  const uint32_t used = variants_used.exchange(0);
  PyObject* variants = PyDict_New();
  for (size_t v = 0; variants != nullptr && v < std::size(kVariantNames); ++v) {
    PyObject* has_run = used >> v & 1 ? Py_True : Py_False;
    if (PyDict_SetItemString(variants, kVariantNames[v], has_run) < 0) Py_CLEAR(variants);
  }
  return variants;
}

PyMethodDef methods[] = {{"take_variants", take_variants, METH_NOARGS, nullptr}, {}};

}  // namespace
}  // namespace torchpool::cpu

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cpu::kernels, torchpool::cpu::methods)
