// Chooses between the two engines that take any window.
#pragma once

#include "cpu/passes/reduce.h"
#include "cpu/staged/reduce.h"

namespace torchpool::cpu {

// Lanes along the channels meet no edges, and can read the tensor as it is. Staging them pays only
// for long windows along one axis, where a tile is one run of memory.
inline bool pays_to_stage(const Operands& operands) {
  const Geometry& g = operands.geometry;
  return operands.is_planar() || (g.passes_through(0) && g.passes_through(1) &&
                                  g.axes[kW].stride == 1 && operands.terms() > kMaxUnrolledTerms);
}

template <class R>
void reduce(const R& reduction, const Operands& operands) {
  if (pays_to_stage(operands) && reduce_staged(reduction, operands)) return;
  reduce_in_passes(reduction, operands);
}

inline bool fits_one_pass(const Operands& operands) {
  return !operands.is_planar() && operands.terms() <= kMaxUnrolledTerms;
}

}  // namespace torchpool::cpu
