#include "backend_module.h"
#include "cpu/cpu_kernels.h"

static const torchpool::cpu::CpuKernels kernels;

TORCHPOOL_BACKEND_MODULE(TORCH_EXTENSION_NAME, kernels)
