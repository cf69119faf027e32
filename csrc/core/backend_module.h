// Makes an extension module of a back end.
#pragma once

#include <Python.h>

#include "core/host.h"

namespace torchpool {

inline Backend backend;

inline PyObject* backend_module(const char* name, PyMethodDef* methods) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, -1, methods};
  PyObject* module = PyModule_Create(&definition);
  if (module == nullptr) return nullptr;
  PyObject* capsule = PyCapsule_New(&backend, Kernels::kCapsuleName, nullptr);
  if (PyModule_AddObjectRef(module, "kernels", capsule) < 0) Py_CLEAR(module);
  Py_XDECREF(capsule);
  return module;
}

}  // namespace torchpool

// The extra level expands a `name` that is itself a macro.
#define TORCHPOOL_BACKEND_MODULE(name, methods) TORCHPOOL_BACKEND_MODULE_NAMED(name, methods)
#define TORCHPOOL_BACKEND_MODULE_NAMED(name, methods) \
  PyMODINIT_FUNC PyInit_##name() {                    \
    return torchpool::backend_module(#name, methods); \
  }
