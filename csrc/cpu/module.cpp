// The extension module, which reaches torch only through its stable C interface and the binding.
#include <cxxabi.h>
#include <torch/csrc/stable/c/shim.h>

#include <cstdlib>
#include <new>
#include <stdexcept>
#include <utility>

#include "core/backend_module.h"
#include "cpu/coverage.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

struct ParallelCall {
  Callback<int64_t, int64_t> work;
  std::atomic<bool> has_failed{false};
  std::exception_ptr error;  // The first.
};

thread_local const ParallelCall* current_call = nullptr;

}  // namespace

int thread_count() {
  uint32_t count = 1;
  torch_get_num_threads(&count);
  return count;
}

// at::parallel_for is inline, and would need the OpenMP that torch was built with. This C function
// runs inside torch, but would swallow exceptions.
void parallel_for(int64_t count, int64_t grain, Callback<int64_t, int64_t> work) {
  if (count <= grain) return work(0, count);
  ParallelCall call{work};
  const auto run = [](int64_t begin, int64_t end, void* context) {
    ParallelCall& call = *static_cast<ParallelCall*>(context);
    const ParallelCall* const outer = std::exchange(current_call, &call);
    try {
      call.work(begin, end);
    } catch (...) {
      if (!call.has_failed.exchange(true)) call.error = std::current_exception();
    }
    current_call = outer;
  };
  torch_parallel_for(0, count, grain, run, &call);
  if (call.error) std::rethrow_exception(call.error);
}

void check_interrupt() {
  if (current_call && current_call->has_failed) throw std::runtime_error("another thread failed");
  backend.host->check_signals();
}

constexpr std::align_val_t kScratchAlignment{64};

void* allocate(size_t bytes) {
  return ::operator new(bytes, kScratchAlignment);
}

void release(void* memory) {
  ::operator delete(memory, kScratchAlignment);
}

namespace {

// Maps each variant's name to whether it has run since the last call.
PyObject* take_variants(PyObject*, PyObject*) {
  PyObject* variants = PyDict_New();
  for (Variant* v = Variant::first; variants != nullptr && v != nullptr; v = v->next) {
    PyObject* has_run = v->has_run.exchange(false) ? Py_True : Py_False;
    char* const name = abi::__cxa_demangle(v->tag.name(), nullptr, nullptr, nullptr);
    const int status = PyDict_SetItemString(variants, name ? name : v->tag.name(), has_run);
    if (status < 0) Py_CLEAR(variants);
    std::free(name);
  }
  return variants;
}

PyMethodDef methods[] = {{"take_variants", take_variants, METH_NOARGS, nullptr}, {}};

}  // namespace
}  // namespace torchpool::cpu

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cpu::methods)
