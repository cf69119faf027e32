// Splits a problem whose windows are too large for a tile into one launch for each axis.
#pragma once

#include <vector>

#include "cuda/plan/traits.h"

namespace torchpool::cuda {

// A problem with one pooled axis, which was axis number `axis` of a larger problem.
struct Pass {
  Geometry geometry;
  int axis;
};

// Passes that together do a simplified problem in less time, W first, or none. They hand on
// `workspace_size` bytes for each element.
std::vector<Pass> separate(const Geometry&, const Traits&, int workspace_size, const Limits&);

// The form that the taps of a pass along this axis take.
TORCHPOOL_HOST_DEVICE inline bool pass_has_index_taps(bool adaptive, int64_t kernel) {
  return adaptive || kernel > kMaxByteTaps;
}

}  // namespace torchpool::cuda
