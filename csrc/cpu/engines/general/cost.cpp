#include "cpu/engines/general/cost.h"

#include <cmath>

#include "cpu/engines/general/job.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

// The figures in this file are estimates, for no processor in particular. `python -m bench cliffs`
// shows where they lead to a bad choice.
constexpr double kPerRun = 50, kPerSpan = 10, kPerPassLayout = 300;  // To lay a tile out.
constexpr double kPerPass = 100, kPerTile = 1000;
constexpr double kPerBreak = 400;  // In a run of memory, which the prefetchers have to find again.
constexpr double kPerScratchByte = 0.04;

// The share of this many bytes that does not fit.
double spilled(double bytes, double room) {
  return std::max(1 - room / bytes, 0.0);
}

}  // namespace

CostModel::CostModel(const Problem& problem, const Traits& traits)
    : problem_(problem), traits_(traits) {
  for (int a = 0; a < kAxes; ++a) {
    const Axis& axis = problem.geometry.axes[a];
    const double by_inputs = 1.0 * axis.input * axis.kernel / axis.stride;
    const double by_outputs = 1.0 * axis.output * axis.longest(/*transposed=*/false);
    const double pairs = axis.adaptive ? axis.input + axis.output : std::min(by_inputs, by_outputs);
    terms_[a] = pairs / problem.targets(a);
  }
}

bool CostModel::has_long_windows() const {
  return terms() > 512 && terms() * problem_.geometry.inner >= 4 * kParallelElements;
}

TileSize CostModel::whole() const {
  return {problem_.planes_per_batch(),
          {problem_.targets(0), problem_.targets(1), problem_.targets(2)},
          problem_.geometry.inner};
}

Shape CostModel::sources_of(const TileSize& tile) const {
  Shape shape{1.0 * tile.planes, {}, 1.0 * tile.channels};
  for (int a = 0; a < kAxes; ++a) {
    shape.length[a] = problem_.geometry.axes[a].reach(problem_.transposed, tile.length[a]);
  }
  return shape;
}

// Neighbours along W share lanes if their windows are alike, and as far apart as they are. This
// counts the pixels of a row that do not.
double CostModel::lone_pixels(Pass pass, bool is_first, bool divides, const TileSize& tile,
                              const Shape& targets) const {
  const double width = targets.length[kW];
  const Axis& w = problem_.geometry.axes[kW];
  if (is_first && (!problem_.has_dense_pixels() || tile.channels < problem_.geometry.inner)) {
    return width;
  }
  const bool counts =
      divides && traits_.divides && problem_.divisor.fixed == 0 && !problem_.transposed;
  if (!pass.reduces(kW) && !counts) return 0;
  const bool slides = w.stride == 1 && pass.kernel == Kernel::Window &&
                      (!problem_.geometry.index_taps || targets.channels == 1);
  if (w.adaptive || (pass.reduces(kW) && !slides)) return width;
  const double edges =
      problem_.transposed ? 2.0 * (w.span() - 1) : 1.0 * (w.pad_before + w.pad_after) / w.stride;
  return std::min(edges * width / problem_.targets(kW), width);
}

Price CostModel::price(Pass pass, bool is_first, bool divides, const TileSize& tile,
                       Shape& shape) const {
  const double lanes = traits_.lanes;
  const double merge =
      is_first ? traits_.read_cost : traits_.merge_cost * (pass.is_unordered ? 2.5 : 1);
  if (pass.kernel == Kernel::Transpose) {
    const double planes = shape.planes * shape.channels;
    std::swap(shape.planes, shape.channels);
    const double vectors = std::ceil(planes / lanes) * (shape.pixels() + lanes / 4);
    return {vectors * traits_.fields * (lanes > 8 ? 4 : 2)};
  }
  const Shape sources = shape;
  double terms = 1;
  for (int a = 0; a < kAxes; ++a) {
    if (pass.reduces(a)) terms *= terms_[a], shape.length[a] = tile.length[a];
  }
  const double rows = shape.planes * shape.length[0] * shape.length[1], width = shape.length[kW];
  if (pass.kernel == Kernel::Rows) {
    const double window = std::ceil(terms / lanes) * merge + 4 + 9 * traits_.merge_cost;
    return {rows * width * window, kPerRun * rows / 4, rows * sizeof(Offsets)};
  }

  double lines = 0, stores = 0;
  const auto add_runs = [&](double count, double length) {
    const double its_lines = count * std::ceil(length / lanes);
    lines += its_lines, stores += its_lines * (1.5 + traits_.fields) * (length < lanes ? 3 : 1);
  };
  const double lone = lone_pixels(pass, is_first, divides, tile, shape);
  if (pass.axes == 0 && lone == 0 && !problem_.is_cropped) {
    add_runs(1, shape.elements());
  } else {
    add_runs(rows * lone, shape.channels), add_runs(rows, (width - lone) * shape.channels);
  }
  const double layout = kPerRun * (lone + rows * std::min(1 + lone, 3.0) / (lone < 24 ? 1 : 4));
  const double lists =
      2 * (sizeof(Group) * (lone + std::min(rows, shape.length[1])) + sizeof(Offsets) * rows);
  if (pass.kernel == Kernel::Window) {
    // The terms of a long window are listed as it is reduced, for some hundreds of lines at a time.
    const double per_term = terms <= kMaxChain    ? 0
                            : pass.has_one_axis() ? 0.2
                                                  : 1 + 16 / terms_[kW];
    const double listing = terms * per_term * std::ceil(lines / 256);
    return {std::max<double>(lines, kGroupLines) * terms * merge + stores + listing, layout, lists};
  }
  // A scan merges each source twice, and a sum does so in double precision.
  const double length = sources.length[pass.axis()], targets = shape.length[pass.axis()];
  const double per_line = 2 * length * (merge + (traits_.divides ? 1.2 : 0.3)) + 5 * targets;
  const double side_by_side = lines / targets;
  const double suffixes = targets * lanes * (side_by_side <= 1 && is_first ? 1 : kGroupLines);
  const double weights = problem_.transposed ? length * traits_.lane_bytes : 0;
  return {std::max<double>(side_by_side, kGroupLines) * per_line + stores, layout / targets,
          lists / targets, suffixes * traits_.state_bytes() + weights};
}

double CostModel::least_cost(const GeneralPlan& plan) const {
  const TileSize tile = whole();
  Shape shape = sources_of(tile);
  double cost = 0, layout = 0;
  for (int p = 0; p < plan.pass_count; ++p) {
    const Price its = price(plan.passes[p], p == 0, p == plan.dividing_pass, tile, shape);
    cost += its.cost, layout += its.layout / tile.planes;
    if (p + 1 < plan.pass_count) cost += kPerScratchByte * shape.elements() * traits_.state_bytes();
  }
  // The tiles of sliding windows are mostly alike.
  if (!problem_.geometry.axes[kW].adaptive) layout = std::min(layout, 1000 * kPerRun);
  return problem_.batches * cost + layout + (kPerPass + kPerPassLayout) * plan.pass_count;
}

Estimate CostModel::estimate(const GeneralPlan& plan, const TileSize& tile) const {
  const auto tiles_along = [](double length, double cut) { return std::ceil(length / cut); };
  const Shape sources = sources_of(tile);
  Shape shape = sources;
  Price all{kPerTile};
  double buffer = 0;
  for (int p = 0; p < plan.pass_count; ++p) {
    const Price its = price(plan.passes[p], p == 0, p == plan.dividing_pass, tile, shape);
    all.cost += its.cost + kPerPass, all.layout += its.layout + kPerPassLayout;
    all.list_bytes += its.list_bytes, all.other_bytes = std::max(all.other_bytes, its.other_bytes);
    if (p + 1 == plan.pass_count) break;
    const bool transposes = plan.passes[p].kernel == Kernel::Transpose;
    const double bytes =
        traits_.state_bytes() *
        (transposes ? transposed_size(tile.planes, shape.pixels(), traits_) : shape.elements());
    buffer = std::max(buffer, bytes);
    all.cost += bytes * (kPerScratchByte + 0.02 * spilled(bytes, kTileL1Bytes) +
                         0.2 * spilled(bytes, kTileL2Bytes));
  }

  // Within a stack of planes, a tile is laid out anew wherever it differs from the one before.
  double tiles = 1, layouts = 0, breaks = 1;
  bool is_broken = tile.channels < problem_.geometry.inner;
  for (int a = kW; a >= 0; --a) {
    const Axis& axis = problem_.geometry.axes[a];
    const double along = tiles_along(problem_.targets(a), tile.length[a]);
    const bool repeats = !axis.adaptive && (!problem_.transposed || terms_[a] * axis.stride < 64);
    if (layouts > 0) {
      layouts *= along;
    } else if (along > 1) {
      layouts = repeats ? std::min(along, 3.0) : along;  // The first, the last and those between.
    }
    tiles *= along;
    if (is_broken) breaks *= std::max(sources.length[a], shape.length[a]);
    is_broken |= along > 1;
  }
  const double stacks = problem_.batches * tiles_along(problem_.planes_per_batch(), tile.planes) *
                        tiles_along(problem_.geometry.inner, tile.channels);
  tiles *= stacks, layouts = std::max(layouts * stacks, 2.0);
  all.cost += kPerBreak * breaks * (is_broken ? tile.planes : 1);

  // Classes go through a tile one by one, and short windows need it to be prefetched whole.
  const double footprint = std::max(sources.elements(), shape.elements()) * traits_.element_bytes;
  all.cost += 0.02 * footprint * spilled(footprint, 8 * kTileL1Bytes);
  if (footprint > kTileL2Bytes && terms() <= kShortWindowTerms) all.cost += 0.1 * footprint;
  // Too few tiles leave threads idle.
  const bool is_shared = tiles * footprint > 4 * kParallelElements * traits_.element_bytes;
  if (is_shared && !has_long_windows()) all.cost *= 1 + 1 / tiles;

  const double spans = shape.length[0] + shape.length[1] + shape.length[2];
  const double cost = tiles * all.cost + layouts * (all.layout + kPerSpan * spans);
  // A tile holds at least one window. If that outgrows the scratch, the way to do without is to
  // read every window tap by tap, which can take thousands of times as long.
  const double scratch = 2 * buffer + all.other_bytes + all.list_bytes + sizeof(Span) * spans;
  const double penalty = scratch > kMaxScratchBytes ? 3 + std::log2(scratch / kMaxScratchBytes) : 1;
  return {cost * penalty, footprint, scratch, tiles};
}

}  // namespace torchpool::cpu
