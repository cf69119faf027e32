// The extension module, and the back end's only contact with torch.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "core/backend_module.h"
#include "cuda/runtime.h"

namespace torchpool::cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

Limits limits() {
  return {};
}

void check(cudaError_t status) {
  C10_CUDA_CHECK(status);
}

Workspace allocate(size_t bytes) {
  const auto owner =
      std::make_shared<c10::DataPtr>(c10::cuda::CUDACachingAllocator::get()->allocate(bytes));
  return {owner, owner->get()};
}

namespace {

PyObject* load_error_of_current_gpu(PyObject*, PyObject*) {
  return Py_BuildValue("z", load_error());
}

PyMethodDef methods[] = {{"load_error", load_error_of_current_gpu, METH_NOARGS, nullptr}, {}};

}  // namespace
}  // namespace torchpool::cuda

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, torchpool::cuda::methods)
