// The autograd node that keeps taps, where torch's keeps the input and int64 indices.
#pragma once

#include "switch/pooling.h"

namespace torchpool::aten {

// Links `output`, which `pooling` made, to `input`. `taps` is undefined for an average.
Tensor record(const Pooling& pooling, const Tensor& input, const Tensor& output,
              const Tensor& taps);

// Whether this thread is running one of torch's own backward nodes, or ours.
bool is_in_builtin_derivative();

}  // namespace torchpool::aten
