#include "cuda/plan/tile_search.h"

#include <cmath>
#include <vector>

#include "cuda/plan/cost.h"

namespace torchpool::cuda {
namespace {

// The search takes long strides, and then short ones. The figures were fitted to 1,500 random
// problems, on which its tiles cost 1% more than the best of a full search.
struct Stage {
  double factor;  // Of an extent, from one tile to its neighbour.
  int trials;
  double reach;  // The most by which it may hope to divide the cost.
};
constexpr Stage kStages[] = {{2, 14, 2}, {1.25, 8, 1.15}};
constexpr double kRunWaste = 32;  // Bytes, at the end of each run of adjacent memory.

// Starts from a guess, and moves to a cheaper neighbour for as long as it finds one.
class TileSearch {
 public:
  TileSearch(const Geometry& g, const Traits& traits, Access access, const Limits& limits)
      : g_(g), traits_(traits), access_(access), limits_(limits) {
    const Tile any{access, traits.lanes(access)};
    for (int d = 0; d < kTileRank; ++d) {
      const int64_t length = tensor_length(g, d, traits.transposed);
      vectors_[d] = ceil_div(length, any.lanes_along(d));
      largest_[d] = std::min<int64_t>(length / any.lanes_along(d), kMaxTilePoints);
      // Long stride-1 windows are feasible only in strips.
      const bool is_long = is_axis(d) && axis(d).longest(traits.transposed) > kMaxChain;
      smallest_[d] = is_long ? std::min(kShortStrip, largest_[d]) : 1;
    }
  }

  std::optional<PricedTile> run(double rival) {
    if (largest_[kVolumes] == 0 || largest_[kChannels] == 0) return std::nullopt;
    guess();
    // Well below the memory's own time, fewer instructions gain nothing.
    const double elements = result_count(g_, false) + result_count(g_, true);
    const double enough = 0.7 * traffic_cost(elements * traits_.source_size);
    for (const Stage& stage : kStages) {
      if (!best_ || best_->cost < enough || best_->cost > rival * stage.reach) break;
      // A slow kernel repays a longer search, and its cost is the least regular.
      most_trials_ = tried_.size() + stage.trials * (best_->cost > 3 * enough ? 3 : 1);
      while (move(stage.factor)) continue;
    }
    return best_;
  }

 private:
  static bool is_axis(int d) { return d != kVolumes && d != kChannels; }
  const Axis& axis(int d) const { return g_.axes[d - kFirstAxis]; }

  // Doubles the dimension that wastes most, until the tile would fill shared memory or leave part
  // of the GPU idle. Then takes the last feasible tile on that way.
  void guess() {
    const int lanes = traits_.lanes(access_);
    const int point_bytes = lanes * (traits_.reads_taps ? sizeof(float) : traits_.source_size);
    const int64_t share = result_count(g_, traits_.transposed) / lanes /
                          std::max<int64_t>(limits_.busy_threads / kBlock, 1);
    std::vector<Extents> way;
    way.reserve(32);
    for (Extents targets = smallest_;;) {
      way.push_back(targets);
      const Tile tile = make_tile(g_, traits_, access_, targets);
      if (!has_few_points(tile) || 2 * point_count(targets) > share) break;
      const int64_t points = std::max(point_count(tile.sources), point_count(targets));
      const int d = most_wasteful(tile);
      if (d < 0 || points * point_bytes > limits_.shared_bytes) break;
      targets = scaled(targets, d, 2);
    }
    tried_.reserve(64);
    for (; !best_ && !way.empty(); way.pop_back()) consider(way.back());
  }

  // A dimension that can grow, or -1. Along an axis, neighbouring tiles load the same sources. The
  // innermost dimension that is cut also ends the runs of adjacent memory.
  int most_wasteful(const Tile& tile) const {
    int worst = -1;
    double most = -1, run_bytes = tile.lanes_along(kChannels) * traits_.source_size;
    for (int d = kChannels; d >= kVolumes; --d) {
      run_bytes *= tile.sources[d];
      if (!can_grow(tile.targets, d)) continue;
      double waste = kRunWaste / run_bytes;
      if (is_axis(d)) {
        const double own =
            1.0 * tile.targets[d] * axis(d).sources(traits_.transposed) / vectors_[d];
        waste += std::max(tile.sources[d] / own - 1, 0.0);
      }
      if (waste > most) most = waste, worst = d;
      run_bytes = INFINITY;
    }
    return worst;
  }

  // A tile takes more volumes only if it has whole ones.
  bool can_grow(const Extents& targets, int d) const {
    return targets[d] < largest_[d] &&
           (d != kVolumes || std::equal(targets.begin() + 1, targets.end(), largest_.begin() + 1));
  }

  // With dimension d about `factor` times as long, and never just as long.
  Extents scaled(Extents targets, int d, double factor) const {
    const int old = targets[d], direction = factor > 1 ? 1 : -1;
    int64_t extent;
    if (d != kChannels) {
      // It should cut the tensor evenly.
      const int64_t count = ceil_div(vectors_[d], old), wanted = count / factor + 0.5;
      extent = ceil_div(vectors_[d], std::max<int64_t>(wanted - (wanted == count) * direction, 1));
    } else if (factor > 1) {
      // Channels that do not fill whole lines of shared memory would meet in its banks.
      extent = old < 8 ? 2 * old : ceil_div(static_cast<int>(old * factor), 8) * 8;
    } else {
      extent = old > 8   ? std::max(static_cast<int>(old * factor) / 8 * 8, 8)
               : old > 4 ? 4
                         : old / 2;
    }
    targets[d] =
        std::clamp<int64_t>(extent + (extent == old) * direction, smallest_[d], largest_[d]);
    return targets;
  }

  // Tries to grow each dimension, if need be at the expense of another, or else to shrink it.
  // Returns whether that gained anything.
  bool move(double factor) {
    const double before = best_->cost;
    for (int d = kChannels; d >= kVolumes && tried_.size() < most_trials_; --d) {
      const Extents from = best_->tile.targets;
      const auto shrink = [&](const Extents& targets, int e) {
        if (best_->tile.targets == from && from[e] > smallest_[e]) {
          consider(scaled(targets, e, 1 / factor));
        }
      };
      if (can_grow(from, d)) {
        const Extents larger = scaled(from, d, factor);
        consider(larger);
        for (int e = kVolumes; e < kTileRank; ++e) {
          if (e != d) shrink(larger, e);
        }
      }
      shrink(from, d);
    }
    return best_->cost < before;
  }

  void consider(const Extents& targets) {
    if (best_ && tried_.size() >= most_trials_) return;
    if (std::find(tried_.begin(), tried_.end(), targets) != tried_.end()) return;
    tried_.push_back(targets);
    Tile tile = make_tile(g_, traits_, access_, targets);
    double cost = tile_cost(g_, traits_, tile, limits_);
    if (cost == INFINITY && (tile.rounds = most_rounds(g_, traits_, tile)) > 1) {
      cost = tile_cost(g_, traits_, tile, limits_);
    }
    if (cost < (best_ ? best_->cost : INFINITY)) best_ = {tile, cost};
  }

  const Geometry& g_;
  const Traits& traits_;
  const Access access_;
  const Limits& limits_;
  int64_t vectors_[kTileRank];
  Extents smallest_, largest_;
  std::vector<Extents> tried_;
  size_t most_trials_ = 0;
  std::optional<PricedTile> best_;
};

}  // namespace

std::optional<PricedTile> search_tiles(const Geometry& g, const Traits& traits, Access access,
                                       const Limits& limits, double rival) {
  return TileSearch(g, traits, access, limits).run(rival);
}

}  // namespace torchpool::cuda
