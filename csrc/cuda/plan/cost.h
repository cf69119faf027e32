// Estimates of how long a kernel takes, good enough to rank the ways of doing one problem. They are
// in warp instructions, counted from the compiled code, with memory accesses at a higher price.
#pragma once

#include "cuda/plan/team.h"
#include "cuda/plan/tile.h"

namespace torchpool::cuda {

// Infinite for a tile that the kernels cannot run.
double tile_cost(const Geometry&, const Traits&, const Tile&, const Limits&);
double team_cost(const Geometry&, const Traits&, Access, const Team&, const Limits&);

// The time in which the GPU's memory moves this many bytes.
double traffic_cost(double bytes);

}  // namespace torchpool::cuda
