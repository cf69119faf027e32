// Asks the driver whether it takes our code. Every file is compiled alike, so the smallest speaks
// for all, and is the quickest to compile from PTX.
#include "cuda/runtime.h"

namespace torchpool::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

const char* load_error() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, empty_kernel);
  if (status == cudaSuccess) return nullptr;
  cudaGetLastError();  // Or torch would blame its next launch.
  return cudaGetErrorString(status);
}

}  // namespace torchpool::cuda
