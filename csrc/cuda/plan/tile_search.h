// Finds a cheap tile in a few microseconds, since a program may bring a new shape to every call.
#pragma once

#include <optional>

#include "cuda/plan/tile.h"

namespace torchpool::cuda {

struct PricedTile {
  Tile tile;
  double cost;
};

// None if no tile is feasible. The search gives up early on one that cannot beat the `rival` cost.
std::optional<PricedTile> search_tiles(const Geometry&, const Traits&, Access, const Limits&,
                                       double rival);

}  // namespace torchpool::cuda
