// The extension module, and the back end's only contact with torch.
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Type.h>
#include <torch/csrc/stable/c/shim.h>

#include <exception>

#include "core/backend_module.h"
#include "cpu/coverage.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

int thread_count() {
  uint32_t count = 1;
  torch_get_num_threads(&count);
  return count;
}

// at::parallel_for is inline, and would need the OpenMP that torch was built with. This C function
// runs inside torch, but would swallow exceptions.
void parallel_for(int64_t count, int64_t grain, Callback<int64_t, int64_t> work) {
  if (count <= grain) return work(0, count);
  struct Call {
    Callback<int64_t, int64_t> work;
    std::atomic<bool> has_failed{false};
    std::exception_ptr error;
  } call{work};
  const auto run = [](int64_t begin, int64_t end, void* context) {
    Call& call = *static_cast<Call*>(context);
    try {
      call.work(begin, end);
    } catch (...) {
      if (!call.has_failed.exchange(true)) call.error = std::current_exception();
    }
  };
  torch_parallel_for(0, count, grain, run, &call);
  if (call.error) std::rethrow_exception(call.error);
}

void check_interrupt() {}

void* allocate(size_t bytes) {
  return c10::alloc_cpu(bytes);
}

void release(void* memory) {
  c10::free_cpu(memory);
}

namespace {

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

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cpu::methods)
