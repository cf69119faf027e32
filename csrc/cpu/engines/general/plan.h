// Finds the cheapest passes with which the general engine can take a problem, and their tiles.
#pragma once

#include "cpu/problem.h"

namespace torchpool::cpu {

constexpr int kShortWindowTerms = 27;  // 3x3x3

enum class Kernel {
  Window,     // Any axes at once. With none, it only converts and divides.
  Scan,       // One axis, whose windows are long and overlap.
  Rows,       // A channels-first W, straight from the tensor.
  Transpose,  // Makes planes into channels, so that lanes can run across them, or back.
};

struct Pass {
  Kernel kernel;
  int axes;  // A mask of those that it reduces.
  // An axis before these has been reduced already, so that ties go by their taps and not by the
  // order of the terms. Only the window kernel can do that.
  bool is_unordered = false;

  bool reduces(int a) const { return axes >> a & 1; }
  bool has_one_axis() const { return (axes & (axes - 1)) == 0; }
  int axis() const { return axes / 2; }
};

struct TileSize {
  int64_t planes, length[kAxes], channels;  // In targets.
};

enum class Prefetch { None, NextTile, OwnTile };

struct GeneralPlan {
  static constexpr int kMaxPasses = kAxes + 5;
  int pass_count = 0, dividing_pass = 0;
  Pass passes[kMaxPasses];
  TileSize tile;
  int64_t tiles, grain;
  int chunk;            // The most terms that are merged at a time.
  bool shares_windows;  // Tiles are few, so threads take parts of each window instead.
  bool streams;
  Prefetch prefetch;
  bool prefetches_sources;  // As well as targets.
  double cost;              // In rough cycles.

  bool interleaves() const { return pass_count > 1 && passes[1].kernel == Kernel::Transpose; }
};

GeneralPlan plan_general(const Problem& problem, const Traits& traits);

// The room that a Transpose pass needs on either side.
template <class Number>
Number transposed_size(int64_t planes, Number pixels, const Traits& traits) {
  return ceil_div(planes, traits.lanes) * traits.lanes * (pixels + traits.lanes);
}

}  // namespace torchpool::cpu
