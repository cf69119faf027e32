// Makes an extension module of a back end.
#pragma once

#include <Python.h>

#include "kernels.h"

namespace torchpool {

inline PyObject* backend_module(const char* name, const Kernels& kernels) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, -1};
  PyObject* module = PyModule_Create(&definition);
  if (module == nullptr) return nullptr;
  PyObject* capsule = PyCapsule_New(const_cast<Kernels*>(&kernels), Kernels::kCapsuleName, nullptr);
  if (PyModule_AddObjectRef(module, "kernels", capsule) < 0) Py_CLEAR(module);
  Py_XDECREF(capsule);
  return module;
}

}  // namespace torchpool

// The extra level expands a `name` that is itself a macro.
#define TORCHPOOL_BACKEND_MODULE(name, kernels) TORCHPOOL_BACKEND_MODULE_NAMED(name, kernels)
#define TORCHPOOL_BACKEND_MODULE_NAMED(name, kernels) \
  PyMODINIT_FUNC PyInit_##name() {                    \
    return torchpool::backend_module(#name, kernels); \
  }
