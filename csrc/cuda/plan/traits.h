// What the choice of a kernel knows of the GPU and of a reduction.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/geometry.h"

namespace torchpool::cuda {

constexpr int kWarpBits = 5;
constexpr int kWarp = 1 << kWarpBits;
constexpr int kBlockBits = 8;
constexpr int kBlock = 1 << kBlockBits;
constexpr int kWideBytes = 16;
constexpr int kSector = 32;  // The least that moves to or from memory.
constexpr int kCacheLine = 128;
// A float32 sum of this many equal terms is off by 3e-6 at most. Longer sums are nested.
constexpr int kMaxChain = 128;

// The same on every GPU, so that results are too. Tests shrink them to reach rare paths.
struct Limits {
  int64_t max_offset = int64_t{1} << 30;  // Leaves int32 room to overshoot.
  int64_t max_blocks = INT32_MAX;
  int64_t busy_threads = 1 << 17;  // Enough to saturate the memory of a large GPU.
  int shared_bytes = 48 << 10;     // What a block gets without asking.
};

// Which elements a thread takes together, as the lanes of one vector.
enum class Access {
  Scalar,
  Channels,  // Adjacent ones of `inner`, in one wide access.
  Volumes,   // Those at the same place in several volumes, so any size and alignment will do.
  Row,       // Adjacent ones of one window, in one wide access.
};

// Which kernels a reduction is worth the build time of.
enum class Tuning { ScalarTeams, VectorTeams, Scalars, Vectors };

struct Traits {
  Tuning tuning;
  bool transposed;  // Results are laid out like the pooling's input.
  bool reads_taps;
  bool writes_taps;
  int source_size;
  int result_size;
  int state_size;       // Of a reduction in progress.
  bool packs_in_pairs;  // In a tile's vectors, two lanes share one state.
  int merge_cost = 0;   // The instructions of a merge, if that is more than a few.
  bool weighs_taps = false;

  // Only the passes of a separated average change the type.
  constexpr bool has_one_axis() const { return source_size != result_size; }

  constexpr int lanes(Access access) const {
    if (access == Access::Scalar) return 1;
    // More would not fit the registers.
    return std::min(8, kWideBytes / std::max(source_size, result_size));
  }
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

}  // namespace torchpool::cuda
