// Which kernel serves a problem, and how its work is divided. Plain host code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>

#include "geometry.h"

namespace torchpool::cuda {

constexpr int kWarpBits = 5;
constexpr int kWarp = 1 << kWarpBits;
constexpr int kBlockBits = 8;
constexpr int kBlock = 1 << kBlockBits;
constexpr int kStripBlock = 128;  // Smaller, so that some blocks load while others compute.
constexpr int kWideBytes = 16;
// A float32 sum of this many equal terms is off by 3e-6 at most. Longer sums are nested.
constexpr int kMaxChain = 128;

// The same on every GPU, so that results are too. Tests shrink them to reach rare paths.
struct Limits {
  int64_t max_offset = int64_t{1} << 30;  // Leaves int32 room to overshoot.
  int64_t max_blocks = INT32_MAX;
  int64_t busy_threads = 1 << 17;  // Enough to saturate the memory of a large GPU.
  int tile_bytes = 24 << 10;
};

// How threads divide the results. All but Team give a thread a strip: some rows of one column.
enum class Walk {
  Fixed,   // One of kFixedWindows, unrolled. Each source row is reduced once for the whole strip.
  Line,    // A long stride-1 window on one axis. The strip's windows share their middle.
  Column,  // Scatter from many overlapping windows. Each tap is read once for the whole strip.
  Any,     // Loops over any window.
  Team,    // From one thread to many blocks per result. The only walk with 64-bit offsets.
};
constexpr int kWalks = 5;

enum class Access {
  Scalar,
  Channels,  // 16 bytes of `inner` per thread.
  Tile,      // Without `inner`: source and results pass through shared memory, 16 bytes at a time.
  Row,       // 16 bytes along W, for a team.
};
constexpr int kAccesses = 4;

// Kernel and stride on the last one or two axes. In rank 3, D may have any small undilated window.
struct FixedWindow {
  int kernel;
  int stride;
  int rank;
};
constexpr FixedWindow kFixedWindows[] = {{2, 2, 1}, {3, 1, 1}, {3, 2, 1}, {3, 3, 1},  //
                                         {2, 2, 2}, {3, 1, 2}, {3, 2, 2}, {5, 1, 2},  //
                                         {2, 2, 3}, {3, 1, 3}};
constexpr int kFixedWindowCount = std::size(kFixedWindows);

// How much build time a reduction is worth.
enum class Tuning { Minimal, Lines, Full };

// What selection knows of a reduction.
struct Traits {
  Tuning tuning;
  bool transposed;  // Results are laid out like the pooling's input.
  bool reads_taps;
  bool writes_taps;
  int source_size;
  int result_size;

  constexpr int lanes() const { return kWideBytes / std::max(source_size, result_size); }
};

constexpr bool is_compiled(const Traits& traits, Walk walk, Access access, int window = 0) {
  const bool full = traits.tuning == Tuning::Full, scalar = access == Access::Scalar;
  if (walk == Walk::Team) {
    return scalar || (full && !traits.transposed && access != Access::Tile);
  }
  if (traits.tuning == Tuning::Minimal || access == Access::Row) return false;
  if (walk == Walk::Fixed) {
    // A scatter from more than nine windows takes fewer instructions as a Column.
    const FixedWindow& w = kFixedWindows[window];
    return full && !(traits.reads_taps && w.stride == 1 && w.kernel * w.rank > 6);
  }
  if (walk == Walk::Line) return !traits.reads_taps;
  if (walk == Walk::Column) return traits.reads_taps && access != Access::Channels;
  return full || scalar;
}

// Strips of scalars have an odd number of windows, which spreads them over shared memory's banks.
// Strips of vectors are as long as the registers allow.
constexpr int line_rows(Access access) {
  return access == Access::Channels ? 4 : 7;
}

constexpr int fixed_rows(const Traits& traits, Access access, int stride) {
  const int rows_per_window = traits.transposed ? stride : 1;
  const bool has_taps = traits.reads_taps || traits.writes_taps;
  const bool heavy = rows_per_window > 1 || (has_taps && traits.lanes() > 4);
  return rows_per_window * (access == Access::Channels && heavy ? 2 : line_rows(access));
}

// A Column's sums live in shared memory, which a block has 48 KB of without asking.
constexpr int kMaxColumnRows = 31;
constexpr int kSharedBytes = 48 << 10;

constexpr int column_scratch_bytes(const Traits& traits) {
  return kStripBlock * kMaxColumnRows * std::max<int>(traits.source_size, sizeof(float));
}

// What one thread makes, and in which order threads are numbered.
struct Strips {
  int lanes = 1;  // Adjacent channels.
  int rows = 1;
  int shift = 0;  // The first strip starts this many rows early.
  int group = 0;  // Threads take this many packs of channels, then the next column. 0 for all.
};

// A tile is some whole volumes, or a band of one: either way, one run of memory on each side.
struct Tiling {
  int axis = 0;     // The one that bands cut.
  int volumes = 0;  // Per tile.
  int band = 0;     // Result positions per tile.
  int bands = 0;    // Per volume.
  int items = 0;    // Per full tile.
  int bytes = 0;
};

// All counts are powers of two, given by their exponents.
struct Team {
  int neighbour_bits = 0;  // Adjacent threads that take adjacent channels instead of one result.
  int axis_bits[kAxes] = {};

  TORCHPOOL_HOST_DEVICE int bits() const { return axis_bits[0] + axis_bits[1] + axis_bits[2]; }
  TORCHPOOL_HOST_DEVICE int bits_in_block() const {
    return bits() < kBlockBits - neighbour_bits ? bits() : kBlockBits - neighbour_bits;
  }
  TORCHPOOL_HOST_DEVICE int block_bits() const { return bits() - bits_in_block(); }
};

struct Plan {
  Geometry geometry;
  int64_t outer_per_launch = 1;
  bool offsets_fit = true;  // In int32.
  Walk walk = Walk::Team;
  Access access = Access::Scalar;
  int window = 0;  // Of kFixedWindows.
  Strips strips;
  Tiling tiling;
  Team team;
};

inline int64_t result_count(const Geometry& g, bool transposed) {
  return g.outer * (transposed ? g.input_volume() : g.output_volume()) * g.inner;
}

inline int64_t larger_volume(const Geometry& g) {
  return std::max(g.input_volume(), g.output_volume());
}

// A bound on how many source elements one result reads.
inline int64_t terms(const Geometry& g, bool transposed) {
  return g.axes[0].longest(transposed) * g.axes[1].longest(transposed) *
         g.axes[2].longest(transposed);
}

// Which of kFixedWindows a simplified problem has, if any.
std::optional<int> fixed_window(const Geometry&);

// Whether int32 holds every offset into `outer` volumes, and all window arithmetic.
bool offsets_fit(const Geometry&, int64_t outer, const Limits&);

// `aligned` says that every operand allows wide accesses at multiples of `lanes` elements.
Plan make_plan(const Geometry&, const Traits&, bool aligned, const Limits&);

// The team that merges what the blocks of `team` have left.
Team merging_team(const Team& team);

}  // namespace torchpool::cuda
