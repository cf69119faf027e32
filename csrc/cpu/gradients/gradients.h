// Gradients that are quicker to write than to reduce.
#pragma once

#include "cpu/problem.h"

namespace torchpool::cpu {

// Of global pooling: a maximum if the second input holds taps, and otherwise an average.
void broadcast(const Problem& problem, const Operands& operands);

// Of an average whose windows hardly overlap and are not dilated.
void spread_average(const Problem& problem, const Operands& operands);
constexpr int64_t kSpreadRowElements = 4096;  // It builds this much of a row at a time, in L1.

// Of a maximum, at a cost that is independent of the window. The inputs are dense.
void scatter(const Geometry& g, const Operands& operands);

}  // namespace torchpool::cpu
