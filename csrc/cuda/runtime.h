// What the kernels need from torch. The host harness supplies its own.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>

#include "cuda/plan/traits.h"

namespace torchpool::cuda {

cudaStream_t current_stream();
Limits limits();

// Why the current GPU cannot run our kernels, or null if it can.
const char* load_error();

// Throws on an error.
void check(cudaError_t status);

// Device memory that may be dropped as soon as its last use is queued on the current stream.
using Workspace = std::shared_ptr<void>;
Workspace allocate(size_t bytes);

}  // namespace torchpool::cuda
