// Makes a mask the second input of a problem.
#pragma once

#include "cpu/problem.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

// Kernels read a mask at the input's offsets. So one whose bytes are shared is expanded, a few
// planes at a time, and `run` is called for each such part. The input is dense.
void with_mask(const Geometry& g, Operands operands, Mask mask, Divisor divisor,
               Callback<const Problem&, const Operands&> run);

}  // namespace torchpool::cpu
