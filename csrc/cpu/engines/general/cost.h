// What a plan of the general engine would cost. Costs are rough cycles; only their order matters.
#pragma once

#include "cpu/engines/general/plan.h"

namespace torchpool::cpu {

constexpr double kTileL1Bytes = 24 << 10, kTileL2Bytes = 256 << 10;  // What a tile can count on.

// A tile between two passes.
struct Shape {
  double planes, length[kAxes], channels;

  double pixels() const { return length[0] * length[1] * length[2]; }
  double elements() const { return planes * pixels() * channels; }
};

// Of one pass on one tile.
struct Price {
  double cost;
  double layout = 0;       // The cost of laying it out.
  double list_bytes = 0;   // Of that layout.
  double other_bytes = 0;  // Of scratch, besides its targets.
};

struct Estimate {
  double cost;       // Of the whole problem.
  double footprint;  // The bytes that a tile reads or writes, whichever are more.
  double scratch;    // In bytes, with the lists.
  double tiles;
};

class CostModel {
 public:
  CostModel(const Problem& problem, const Traits& traits);

  // Of the average target, along one axis and in all.
  double terms(int a) const { return terms_[a]; }
  double terms() const { return terms_[0] * terms_[1] * terms_[2]; }
  // Whether threads could share a single window.
  bool has_long_windows() const;

  TileSize whole() const;
  Shape sources_of(const TileSize& tile) const;

  // Also turns `shape` from the pass's sources into its targets.
  Price price(Pass pass, bool is_first, bool divides, const TileSize& tile, Shape& shape) const;

  // Of the plan's passes before they are cut into tiles, which only adds to it.
  double least_cost(const GeneralPlan& plan) const;
  Estimate estimate(const GeneralPlan& plan, const TileSize& tile) const;

 private:
  double lone_pixels(Pass pass, bool is_first, bool divides, const TileSize& tile,
                     const Shape& targets) const;

  const Problem& problem_;
  const Traits& traits_;
  double terms_[kAxes];
};

}  // namespace torchpool::cpu
