// Makes an extension module of a back end.
#pragma once

#include <Python.h>

#include "core/kernels.h"

namespace torchpool {

inline PyObject* backend_module(const char* name, const Kernels& kernels,
                                PyMethodDef* methods = nullptr) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, -1, methods};
  PyObject* module = PyModule_Create(&definition);
  if (module == nullptr) return nullptr;
  PyObject* capsule = PyCapsule_New(const_cast<Kernels*>(&kernels), Kernels::kCapsuleName, nullptr);
  if (PyModule_AddObjectRef(module, "kernels", capsule) < 0) Py_CLEAR(module);
  Py_XDECREF(capsule);
  return module;
}

}  // namespace torchpool

// The extra level expands a `name` that is itself a macro.
#define TORCHPOOL_BACKEND_MODULE(name, ...) TORCHPOOL_BACKEND_MODULE_NAMED(name, __VA_ARGS__)
#define TORCHPOOL_BACKEND_MODULE_NAMED(name, ...)         \
  PyMODINIT_FUNC PyInit_##name() {                        \
    return torchpool::backend_module(#name, __VA_ARGS__); \
  }
