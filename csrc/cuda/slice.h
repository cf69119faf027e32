// A crop or a channel slice that teams read where it lies. Plain host code.
#pragma once

#include <optional>

#include "kernels.h"

namespace torchpool::cuda {

struct Slice {
  Geometry geometry;  // Simplified.
  Pitches pitches;
};

// Only global pooling gains: it is over after one pass, so a copy would triple its time.
std::optional<Slice> as_global_slice(const Geometry&, const Source&);

}  // namespace torchpool::cuda
