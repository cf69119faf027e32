// Chooses the passes and the tiles for a reduction. A plan depends on the geometry alone, never on
// the thread count, which is what makes every result repeatable.
#pragma once

#include "cpu/spans.h"

namespace torchpool::cpu {

enum class Method {
  // Sweeps of short windows (sweep.h):
  Direct,    // lanes along inner, or along a W that this step leaves alone
  Strided,   // lanes along W, at a small constant stride
  Permuted,  // lanes along W, where the sources of neighbouring targets lie within one vector
  Gathered,  // lanes along W, anywhere
  // Long windows, in a file each:
  Wide,      // along a planar W, hardly overlapping
  Doubling,  // along a planar W, at stride 1
  Blocked,   // along other axes, hardly overlapping
  Scan,      // along other axes, overlapping
};

// Method::Direct takes windows of this many terms, and is quickest with those that it unrolls.
constexpr int kMaxDirectTerms = 16, kMaxUnrolledTerms = 9;

// No float32 sum runs over more terms than this without a wider total.
constexpr int kMaxChain = 64;

struct Step {
  bool reduces[kAxes];
  Method method;
};

struct Problem {
  Geometry geometry;
  bool transposed = false;
  bool divides_sources = false;  // Each source is divided before the sum, in a step of its own.
  bool is_separable = true;
  bool is_sum = false;  // The axes may go in any order.
  int lanes = 1;
  int state_bytes = 1;
  int merge_cost = 1, read_cost = 1;  // See reductions.h.

  Mapping mapping(int a) const { return {geometry.axes[a], transposed}; }
  bool is_planar() const { return geometry.inner == 1; }
};

// Lengths along D, H and W, then inner.
struct Extents {
  int64_t length[kAxes + 1];
};

struct Plan {
  static constexpr int kMaxSteps = kAxes + 1;
  int step_count = 0;
  Step steps[kMaxSteps];
  Extents tile;    // In targets.
  int64_t planes;  // Of `outer`, to a tile.

  int64_t grain;  // Tiles that are worth a thread.
};

Plan make_plan(const Problem& problem);

// The largest stride that Method::Strided has for vectors of this many lanes.
constexpr int max_lane_stride(int lanes, int vector_bytes) {
  return vector_bytes / lanes > 4 ? 2 : 4;
}

}  // namespace torchpool::cpu
