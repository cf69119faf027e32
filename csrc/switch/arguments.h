// Reads a call of one of torch's operators, and decides whether we serve it.
#pragma once

#include <ATen/core/ivalue.h>

#include "switch/pooling.h"

namespace torchpool::aten {

using Arguments = c10::ArrayRef<c10::IValue>;

// Why torch keeps a call, in words for a user, or null if we serve it.
using Refusal = const char*;

inline const Tensor& input_of(const Operator& op, Arguments arguments) {
  return arguments[op.role == Role::Backward].toTensor();
}

// Undefined, but for fractional pooling.
inline Tensor samples_of(const Operator& op, Arguments arguments) {
  const bool has_them = op.family == Family::Fractional && op.role == Role::Forward;
  return has_them ? arguments[3].toTensor() : Tensor();
}

// Fills in `pooling`, unless it refuses. It accepts nothing that torch's checks would not, but for
// what our operators refuse themselves. So it need not word any error: torch will.
Refusal read(const Operator& op, Arguments arguments, Pooling& pooling);

// Whether we serve the gradient of a max for these indices. Our kernels follow an index only within
// its own window, and torch's anywhere in the volume.
bool takes_indices(const Operator& op, const Pooling& pooling, const Tensor& indices);

// The arguments of torch's backward operator that come after the input and before the indices.
std::vector<c10::IValue> backward_options(const Pooling& pooling);

}  // namespace torchpool::aten
