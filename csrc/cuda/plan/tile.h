// The part of a problem that one block takes, and its layout in shared memory.
#pragma once

#include <array>

#include "cuda/plan/traits.h"

namespace torchpool::cuda {

// A tile's dimensions are those of the tensors: volumes, the three axes, and channels.
constexpr int kTileRank = kAxes + 2;
constexpr int kH = kW - 1;
constexpr int kVolumes = 0, kFirstAxis = 1, kRows = kFirstAxis + kH, kChannels = kTileRank - 1;
// Up to here, a point's number takes one multiplication to divide.
constexpr int kMaxTilePoints = 1 << 15;

using Extents = std::array<int, kTileRank>;

inline int64_t point_count(const Extents& extents) {
  int64_t count = 1;
  for (const int extent : extents) count *= extent;
  return count;
}

// A box of results, and a box that holds their sources. Each point of either is a vector. All tiles
// of a problem have the same size: one that would stick out of a tensor is moved back into it.
struct Tile {
  Access access = Access::Scalar;
  int lanes = 1;
  Extents targets = {};
  Extents sources = {};
  int rounds = 1;  // A scatter may take every n-th row of sources at a time, to save shared memory.

  Extents round_sources() const {
    Extents extents = sources;
    extents[kRows] = ceil_div(sources[kRows], rounds);
    return extents;
  }

  int lanes_along(int dimension) const {
    return dimension == (access == Access::Volumes ? kVolumes : kChannels) ? lanes : 1;
  }
};

// The length, in elements, of the tensor that is laid out like the pooling's input or its output.
inline int64_t tensor_length(const Geometry& g, int dimension, bool like_input) {
  if (dimension == kVolumes) return g.outer;
  if (dimension == kChannels) return g.inner;
  return g.axes[dimension - kFirstAxis].targets(like_input);
}

// The first source of target t, and of those after it, is (t * scale + bias) / divisor or later.
struct FirstSource {
  int64_t scale, bias, divisor;
};

inline FirstSource first_source(const Axis& axis, bool transposed) {
  if (axis.adaptive) return {axis.sources(transposed), 0, axis.targets(transposed)};
  if (transposed) return {1, axis.pad_before - axis.span() + axis.stride, axis.stride};
  return {axis.stride, -axis.pad_before, 1};
}

Tile make_tile(const Geometry&, const Traits&, Access, const Extents& targets);
int64_t tile_count(const Geometry&, const Traits&, const Tile&);

// Each position of an axis has this many bytes in a table, worked out once for the whole tile.
constexpr int kTableEntryBytes = 8;

// Shared memory starts with the tile's place in the tensors.
constexpr int kOriginBytes = 48;

// A strip is some adjacent stride-1 windows, which share the work on their common middle. Its
// length is odd, to spread threads over the banks of shared memory, and limited by registers.
constexpr int kShortStrip = 3;

constexpr int long_strip(const Traits& traits, int axis, int state_bytes) {
  // Only large windows are separated, and a lone pass leaves more registers.
  if (traits.has_one_axis() && state_bytes > 4) return 11;
  return axis == 0 ? kShortStrip : state_bytes > 16 ? 5 : state_bytes > 4 ? 7 : 15;
}

// Reduces outer x sources x inner points to outer x targets x inner. Places are offsets in bytes.
struct TilePass {
  bool runs;
  bool is_last;  // It stores the results, and has no `to`.
  int strip;     // 1 if each window is reduced alone.
  int outer, sources, targets, inner;
  int from, to;
  int table;    // An entry for each target.
  int weights;  // If transposed, one for each source.
};

// Passes run from W to D, which keeps the order of ties.
struct PassLayout {
  TilePass passes[kAxes];
  int state_bytes;  // Of one point.
  int bytes;
};

PassLayout pass_layout(const Geometry&, const Traits&, const Tile&);

// Sorts the windows of an axis into colours, so that no two of one colour overlap.
struct Colouring {
  int run;  // This many adjacent windows have the same colour, which dilation allows.
  int colours;
  int members;  // Of one colour, at most.
};

// Sources wait in slots that are sorted by colour. A slot is twice the size of its value.
struct ScatterLayout {
  Colouring axes[kAxes];
  int colours;  // In one round.
  int members;  // Points of one colour.
  int threads;
  int sums, slots;
  int tap_table;      // For byte taps, a word for each.
  int tables[kAxes];  // An entry for each source.
  int bytes;
};

// The rounds in which a tile can take its sources: one for each colour of rows.
int most_rounds(const Geometry&, const Traits&, const Tile&);

ScatterLayout scatter_layout(const Geometry&, const Traits&, const Tile&);

// Whether the kernels can number the points of every pass. The layouts are only for such a tile.
bool has_few_points(const Tile&);

// Whether tile_kernel can run these passes, given the shared memory.
bool can_run(const Geometry&, const Traits&, const Tile&, const PassLayout&);

}  // namespace torchpool::cuda
