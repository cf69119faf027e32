// Which kernel serves a problem, and how its work is divided.
#pragma once

#include "cuda/plan/slice.h"
#include "cuda/plan/team.h"
#include "cuda/plan/tile.h"

namespace torchpool::cuda {

enum class Method {
  Tiles,  // A block takes a box of results through shared memory.
  Teams,  // From one thread to many blocks per result. The only one with 64-bit offsets.
};

constexpr bool is_compiled(const Traits& traits, Method method, Access access) {
  if (method == Method::Tiles && traits.tuning < Tuning::Scalars) return false;
  if (access == Access::Scalar) return true;
  if (traits.tuning != Tuning::Vectors && traits.tuning != Tuning::VectorTeams) return false;
  if (method == Method::Tiles) return access != Access::Row;
  if (traits.weighs_taps) return false;
  if (traits.transposed) return traits.reads_taps && access == Access::Channels;
  return access != Access::Volumes;
}

struct Plan {
  Geometry geometry;  // Of one launch, which may have only some of the volumes.
  bool offsets_fit;   // In int32.
  Method method;
  Access access;
  Tile tile;
  Team team;
  double cost;           // Of all launches.
  Pitches pitches = {};  // Of the source, if it is a slice.
};

// Whether int32 holds every offset into `outer` volumes, and all window arithmetic.
bool offsets_fit(const Geometry&, int64_t outer, const Limits&);

// The cheapest plan for a simplified problem. `aligned` says that every operand allows wide
// accesses.
Plan make_plan(const Geometry&, const Traits&, bool aligned, const Limits&);
Plan make_plan(const Slice&, Traits, bool aligned, Limits);

}  // namespace torchpool::cuda
