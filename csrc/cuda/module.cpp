// The extension module, which reaches torch only through the binding.
#include "core/backend_module.h"
#include "cuda/runtime.h"

namespace torchpool::cuda {

cudaStream_t current_stream() {
  return static_cast<cudaStream_t>(backend.host->current_stream());
}

Limits limits() {
  return {};
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or torch would blame its next launch.
  backend.host->fail(status, cudaGetErrorString(status));
}

Workspace allocate(size_t bytes) {
  return backend.host->allocate(bytes);
}

namespace {

PyObject* load_error_of_current_gpu(PyObject*, PyObject*) {
  return Py_BuildValue("z", load_error());
}

PyMethodDef methods[] = {{"load_error", load_error_of_current_gpu, METH_NOARGS, nullptr}, {}};

}  // namespace
}  // namespace torchpool::cuda

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cuda::methods)
