// A crop or a channel slice that teams read where it lies.
#pragma once

#include <optional>

#include "core/kernels.h"

namespace torchpool::cuda {

struct Slice {
  Geometry geometry;  // Simplified.
  Pitches pitches;
};

// For long windows that read each element about once, whose time a copy would triple.
std::optional<Slice> as_slice(const Geometry&, const Source&);

}  // namespace torchpool::cuda
