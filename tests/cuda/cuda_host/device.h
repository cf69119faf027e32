// The emulated GPU, as the checks see it.
#pragma once

#include <cstddef>
#include <vector>

#include "cuda/plan/traits.h"

namespace harness {

struct Launch {
  const void* kernel;
  unsigned blocks;
  size_t shared_bytes;
};

extern std::vector<Launch> launches;
extern torchpool::cuda::Limits limits;

// Launches are validated and recorded, but nothing runs and no memory is touched.
extern bool dry_run;

}  // namespace harness
