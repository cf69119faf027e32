// How a block of ranked_kernel takes a box of results.
#pragma once

#include <optional>

#include "core/kernels.h"
#include "cuda/plan/traits.h"

namespace torchpool::cuda {

// Along an axis, a tile's results lie cover_step apart. Its sources then lie `dilation` apart, and
// each window is a box of adjacent ones.
struct RankedTile {
  static constexpr int kSourcesPerThread = 8, kMaxThreads = 512, kMaxRuns = 512;

  // Adjacent sources of a window, from its start.
  struct Run {
    uint16_t first, length;
  };

  int counts[kAxes];  // Of results.
  int sides[kAxes];   // In sources, padding included.
  int capacity;       // A power of two that holds the sources.
  bool is_sorted;
  int selectors;  // The threads that take results. Each has a bit for every rank.
  int taps = 0, run_count = 0;
  Run runs[kMaxRuns];

  int threads() const { return capacity / kSourcesPerThread; }

  // A last word notes absent taps and NaNs.
  TORCHPOOL_HOST_DEVICE int set_words() const { return is_sorted ? capacity / 32 + 1 : 0; }

  // Two more stand for those, and two keep what follows aligned.
  TORCHPOOL_HOST_DEVICE int key_count() const { return capacity + 4; }

  int shared_bytes(int key_size) const {
    return key_count() * key_size + capacity * sizeof(uint16_t) +
           selectors * set_words() * sizeof(uint32_t);
  }
};

// The cheapest tile, or null if it is cheaper to read each window `passes` times where it lies.
// What takes one pass needs no sorting.
std::optional<RankedTile> plan_ranked_tile(const Geometry&, Footprint, int key_size, double passes,
                                           const Limits&);

}  // namespace torchpool::cuda
