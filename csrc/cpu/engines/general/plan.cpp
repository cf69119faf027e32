#include "cpu/engines/general/plan.h"

#include <cmath>
#include <utility>

#include "cpu/engines/general/cost.h"
#include "cpu/engines/general/job.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

constexpr int kD = 1, kH = 2, kOnlyW = 4, kAll = kD | kH | kOnlyW;  // Masks of axes.
constexpr int64_t kPageBytes = 4 << 10;  // The hardware prefetches within one.

class Planner {
 public:
  Planner(const Problem& problem, const Traits& traits)
      : problem_(problem), traits_(traits), model_(problem, traits) {
    for (int a = 0; a < kAxes; ++a) axes_ |= !problem.geometry.passes_through(a) << a;
  }

  GeneralPlan plan() {
    // This one is always possible: its scratch does not depend on the window.
    GeneralPlan one_pass;
    one_pass.passes[one_pass.pass_count++] = {Kernel::Window, axes_};
    add(one_pass);
    if (traits_.is_separable) {
      add_orders(/*interleaves=*/false);
      if (problem_.is_planar() && problem_.planes_per_batch() > 1) add_orders(/*interleaves=*/true);
    }
    // Tiles only add to the cost, so few candidates need to be cut into them.
    std::sort(order_, order_ + count_, [](auto a, auto b) { return a->cost < b->cost; });
    GeneralPlan* best = nullptr;
    for (int i = 0; i < count_ && (best == nullptr || 1.1 * order_[i]->cost < best->cost); ++i) {
      choose_tile(*order_[i]);
      if (best == nullptr || order_[i]->cost < best->cost) best = order_[i];
    }
    return *best;
  }

 private:
  void add(const GeneralPlan& plan) {
    GeneralPlan& added = candidates_[count_] = plan;
    added.cost = model_.least_cost(plan);
    order_[count_++] = &added;
  }

  void add_orders(bool interleaves) {
    // Taking W first, then H, keeps ties in row-major order.
    add_passes({kAll}, interleaves);
    if (axes_ == kAll) add_passes({kOnlyW | kH, kD}, interleaves);
    if ((axes_ & (axes_ - 1)) != 0) add_passes({kOnlyW, kH, kD}, interleaves);
    // D and H can be shrunk first, where lanes along W are scarce.
    if (interleaves || !has_narrow_pixels()) return;
    if (axes_ > kOnlyW) add_passes({kD | kH, kOnlyW}, interleaves);
    if (axes_ == kAll) add_passes({kD, kH, kOnlyW}, interleaves);
    // With taps, H can be scanned only ahead of D.
    if (axes_ == kAll && traits_.taps == Taps::Recorded) add_passes({kH, kD, kOnlyW}, interleaves);
  }

  // Adds the candidate that reduces these sets of axes in turn, each by its cheapest kernel.
  void add_passes(std::initializer_list<int> sets, bool interleaves) {
    GeneralPlan plan;
    const auto append = [&](Kernel kernel, int axes) {
      plan.passes[plan.pass_count++] = {kernel, axes};
    };
    Shape shape = model_.sources_of(model_.whole());
    if (interleaves) {
      append(Kernel::Window, 0), append(Kernel::Transpose, 0);
      std::swap(shape.planes, shape.channels);
    }
    Kernel last = Kernel::Transpose;
    int reduced = 0;
    for (const int set : sets) {
      const int axes = set & axes_;
      if (axes == 0) continue;
      const bool is_unordered = traits_.taps == Taps::Recorded && reduced != 0 && reduced < axes;
      const Pass pass =
          with_cheapest_kernel({Kernel::Window, axes, is_unordered}, plan.pass_count == 0, shape);
      plan.passes[plan.pass_count++] = pass;
      last = pass.kernel, reduced |= axes;
    }
    // Only the window and the row kernel can divide, or write the result.
    if (last == Kernel::Scan || last == Kernel::Transpose) append(Kernel::Window, 0);
    plan.dividing_pass = plan.pass_count - 1;
    if (interleaves) append(Kernel::Transpose, 0), append(Kernel::Window, 0);
    if (plan.pass_count > 1 || last == Kernel::Rows) add(plan);
  }

  // Also turns `shape` from the pass's sources into its targets.
  Pass with_cheapest_kernel(Pass pass, bool is_first, Shape& shape) const {
    const Shape sources = shape;
    // Uneven bins along a long W are laid out anew for each tile.
    const bool is_uneven = problem_.geometry.axes[kW].adaptive && problem_.targets(kW) > 4096;
    Pass best = pass;
    double least = HUGE_VAL;
    for (const Kernel kernel : {Kernel::Window, Kernel::Scan, Kernel::Rows}) {
      pass.kernel = kernel;
      if (!can_run(pass, is_first)) continue;
      const Price price = model_.price(pass, is_first, false, model_.whole(), shape = sources);
      const double cost = price.cost + (is_uneven ? price.layout * shape.planes : 0);
      if (cost < least) least = cost, best = pass;
    }
    return best;
  }

  bool can_run(Pass pass, bool is_first) const {
    if (pass.kernel == Kernel::Window) return true;
    if (!pass.has_one_axis() || pass.is_unordered || problem_.weights != nullptr) return false;
    if (pass.kernel == Kernel::Scan) return model_.terms(pass.axis()) > 4;
    const bool is_weighted = traits_.divides && problem_.transposed && problem_.divisor.fixed == 0;
    return is_first && pass.axis() == kW && problem_.source_pitches.axis[kW] == 1 &&
           problem_.step(kW) == 1 && (!is_weighted || problem_.longest(kW) <= traits_.lanes);
  }

  bool has_narrow_pixels() const { return problem_.geometry.inner < kGroupLines * traits_.lanes; }

  // Large windows are read one after another, and a tile is prefetched row by row. The two orders
  // agree if a tile is one window.
  bool takes_lone_windows(const GeneralPlan& plan) const {
    const double pixel_bytes = 1.0 * plan.tile.channels * traits_.element_bytes;
    return plan.pass_count == 1 && !has_narrow_pixels() && model_.terms() > kShortWindowTerms &&
           model_.terms(kW) * pixel_bytes >= 2 * kPageBytes &&
           model_.terms() * pixel_bytes >= 16 * kPageBytes;
  }

  // Whole planes, as many as fit a cache, and enough to fill a group or a vector.
  TileSize largest_tile(const GeneralPlan& plan) const {
    TileSize tile = model_.whole();
    const int64_t planes = std::exchange(tile.planes, 1);
    const bool takes_rows = plan.passes[0].kernel == Kernel::Rows;
    const double room = plan.pass_count > 1 ? 2 * kTileL1Bytes
                        : takes_rows        ? 2 * kTileL2Bytes
                                            : 4 * kTileL1Bytes;
    const int64_t unit = plan.interleaves() || takes_rows ? traits_.lanes
                         : has_narrow_pixels()            ? kGroupLines
                                                          : 1;
    const int64_t fitting = room / model_.estimate(plan, tile).footprint / unit;
    const int64_t stacks = ceil_div(planes, std::max<int64_t>(fitting, 1) * unit);
    tile.planes = std::min(ceil_div(planes, stacks * unit) * unit, planes);
    return tile;
  }

  // Halves whichever dimension costs least, for as long as that may lead to a cheaper tile.
  void choose_tile(GeneralPlan& plan) const {
    TileSize tile = largest_tile(plan);
    int64_t* const lengths[] = {&tile.planes, &tile.length[0], &tile.length[1], &tile.length[2],
                                &tile.channels};
    // Lengths in these units keep vectors full and tiles alike.
    const auto period = [&](int a) {
      return problem_.transposed ? problem_.geometry.axes[a].stride : 1;
    };
    const int64_t units[] = {plan.interleaves() ? traits_.lanes : 1, period(0), period(1),
                             period(2), kGroupLines * traits_.lanes};
    Estimate best{HUGE_VAL};
    for (Estimate now = model_.estimate(plan, tile);;) {
      const bool fits = now.scratch <= kMaxScratchBytes;
      if (now.cost < best.cost) best = now, plan.tile = tile;
      if (fits && (now.footprint <= kTileL1Bytes || now.cost > 1.3 * best.cost)) break;
      int64_t *chosen = nullptr, chosen_length = 0;
      for (int d = 0; d < kAxes + 2; ++d) {
        const int64_t length = *lengths[d], unit = units[d] < length || fits ? units[d] : 1;
        if ((*lengths[d] = ceil_div(length, 2 * unit) * unit) < length) {
          const Estimate cut = model_.estimate(plan, tile);
          if (chosen == nullptr || cut.cost < now.cost)
            chosen = lengths[d], chosen_length = *chosen, now = cut;
        }
        *lengths[d] = length;
      }
      if (chosen == nullptr) break;
      *chosen = chosen_length;
    }
    plan.cost = best.cost;
    if (takes_lone_windows(plan)) {
      plan.tile = {1, {1, 1, 1}, plan.tile.channels};
      best = model_.estimate(plan, plan.tile);
    }
    plan.tiles = best.tiles;
    plan.shares_windows = model_.has_long_windows() && plan.tiles < 8;
    plan.grain = plan.shares_windows
                     ? plan.tiles
                     : std::ceil(kParallelElements * traits_.element_bytes / best.footprint);
    choose_memory_access(plan, best.footprint);
  }

  void choose_memory_access(GeneralPlan& plan, double footprint) const {
    // A small tensor is likely to be in the cache, where prefetching only costs time. Many uneven
    // bins are read so far out of order that it pays sooner.
    const bool is_uneven = problem_.geometry.axes[kW].adaptive && problem_.targets(kW) > 16;
    const double bytes =
        1.0 * (problem_.source_count() + problem_.target_count()) * traits_.element_bytes;
    const bool is_large = bytes > (is_uneven ? 1 << 20 : 8 << 20);
    // The row kernel prefetches for itself, and sources that no window reads are best left alone.
    const bool takes_rows = plan.passes[0].kernel == Kernel::Rows;
    plan.prefetches_sources =
        !takes_rows && model_.terms() * problem_.target_count() > 0.4 * problem_.source_count();
    // Each term of a chunk is then a stream of its own, which the hardware follows best by itself.
    const int64_t pixel_bytes = plan.tile.channels * traits_.element_bytes;
    const bool has_streams = pixel_bytes >= 2 * kPageBytes && problem_.terms() > kShortWindowTerms;
    plan.prefetch = Prefetch::None;
    if (is_large && footprint <= kTileL2Bytes && (!takes_rows || plan.pass_count > 1)) {
      plan.prefetch = Prefetch::NextTile;
    } else if (is_large && plan.prefetches_sources && plan.tile.planes == 1 && !has_streams) {
      plan.prefetch = Prefetch::OwnTile;
    }
    // Terms that are far apart fall in the same few sets of the cache.
    plan.chunk = is_large && traits_.is_separable && problem_.terms() > kShortWindowTerms
                     ? std::clamp<int64_t>((32 << 10) / pixel_bytes, 8, kMaxChain)
                     : kMaxChain;
    plan.streams = traits_.can_stream && problem_.pays_to_stream(traits_.element_bytes) &&
                   pixel_bytes % kLineBytes == 0;
  }

  static constexpr int kMostCandidates = 10;

  const Problem& problem_;
  const Traits& traits_;
  const CostModel model_;
  int axes_ = 0;  // A mask of those that have to be reduced.
  GeneralPlan candidates_[kMostCandidates], *order_[kMostCandidates];
  int count_ = 0;
};

}  // namespace

GeneralPlan plan_general(const Problem& problem, const Traits& traits) {
  return Planner(problem, traits).plan();
}

}  // namespace torchpool::cpu
