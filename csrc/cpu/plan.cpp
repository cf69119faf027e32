#include "cpu/plan.h"

#include <algorithm>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace torchpool::cpu {
namespace {

constexpr int kW = kAxes - 1;
constexpr int kInner = kAxes;

constexpr double kScratchBytes = 128 << 10;    // A tile's states between passes, well inside L2.
constexpr double kPlaneGroupBytes = 16 << 10;  // Small planes go through the passes inside L1.
constexpr double kTasks = 64;                  // Enough for the cores of a large machine.
constexpr int64_t kMaxTableLength = 2048;
constexpr int kMaxDirectTerms = 16;

// Costs are rough counts of vector merges for one plane; only their order matters.
constexpr double kStoreCost = 2;

struct Choice {
  Method method;
  double cost;

  void consider(bool applies, Method other, double other_cost) {
    if (applies && other_cost < cost) *this = {other, other_cost};
  }
};

// For one row of targets, each of which reduces `rows` rows of sources.
Choice choose_planar(const Problem& problem, double rows, bool reduces_w_alone) {
  const Mapping w = problem.mapping(kW);
  const double lanes = problem.lanes, targets = w.targets(), longest = w.longest();
  const double columns = std::ceil(targets / lanes), span = w.axis.span();
  const auto per_column = [&](double terms) { return columns * (rows * terms + kStoreCost); };
  const bool is_short = longest <= kMaxChain;

  // Always possible, with one lane at work.
  Choice best{Method::Blocked, targets * (rows * longest + 4 * kStoreCost)};
  best.consider(is_short, Method::Gathered, per_column(longest * lanes * 0.75));
  best.consider(is_short && w.transposed && w.axis.dilation == 1 &&
                    (!w.axis.adaptive || w.sources() <= w.targets()),
                Method::Permuted, per_column(longest * 1.5));
  best.consider(w.axis.kernel <= kMaxChain && w.stride() >= 1 &&
                    w.stride() <= max_lane_stride(problem.lanes, kVectorBytes),
                Method::Strided, per_column(w.axis.kernel * (0.75 + 0.25 * w.stride())));
  if (!problem.is_separable) return best;
  best.consider(w.step() == 1, Method::Wide, targets * (rows * (longest / lanes + 1.5) + 2));
  best.consider(reduces_w_alone && w.stride() == 1 && span <= 4.0 * w.sources(), Method::Doubling,
                (targets + span) / lanes * (2 * std::log2(w.axis.kernel) + kStoreCost));
  return best;
}

// The cost of a step that reduces axes [first, last], when the later ones are done.
Choice choose(const Problem& problem, int first, int last) {
  double targets = 1, terms = 1;
  for (int a = 0; a < kW; ++a) {
    targets *= a < first ? problem.mapping(a).sources() : problem.mapping(a).targets();
    if (first <= a && a <= last) terms *= problem.mapping(a).longest();
  }
  const Mapping w = problem.mapping(kW);
  if (problem.is_planar() && last == kW) {
    const Choice row = choose_planar(problem, terms, first == last);
    return {row.method, row.cost * targets};
  }
  if (last == kW) terms *= w.longest();
  targets *= problem.is_planar() ? ceil_div(w.targets(), problem.lanes)
                                 : w.targets() * ceil_div(problem.geometry.inner, problem.lanes);
  Choice best{terms <= kMaxDirectTerms ? Method::Direct : Method::Blocked,
              targets * (terms + kStoreCost)};
  const Mapping axis = problem.mapping(last);
  best.consider(problem.is_separable && first == last && (axis.step() == 1 || axis.stride() == 1),
                Method::Scan, targets * (3.0 * axis.sources() / axis.targets() + 2 + kStoreCost));
  return best;
}

Step make_step(int first, int last, Method method) {
  Step step{{}, method};
  for (int a = first; a <= last; ++a) step.reduces[a] = true;
  return step;
}

// All axes in one pass, or one pass for each. W goes first, which keeps ties in row-major order.
void choose_steps(const Problem& problem, Plan& plan) {
  if (problem.divides_sources) plan.steps[plan.step_count++] = {{}, Method::Direct};
  Plan separate = plan;
  double separate_cost = 0, rows = 1;
  int first = kW;
  for (int a = kW; a >= 0; --a) {
    if (a < kW && problem.geometry.passes_through(a)) continue;
    const Choice choice = choose(problem, a, a);
    separate.steps[separate.step_count++] = make_step(a, a, choice.method);
    separate_cost += choice.cost;
    if (a < kW) rows *= problem.mapping(a).longest();
    first = a;
  }
  const Choice fused = choose(problem, first, kW);
  if (problem.is_separable && (rows > kMaxChain || separate_cost < fused.cost)) {
    plan = separate;
  } else {
    plan.steps[plan.step_count++] = make_step(first, kW, fused.method);
  }
}

// The sources that a tile reads, or the targets that it writes if they are more.
double footprint(const Problem& problem, const Extents& tile) {
  double elements = tile.length[kInner];
  for (int a = 0; a < kAxes; ++a) {
    elements *= std::max(problem.mapping(a).reach(tile.length[a]), tile.length[a]);
  }
  return elements;
}

// About half of a tile's length, keeping vectors full and span tables reusable.
int64_t halved(const Problem& problem, int dim, int64_t length) {
  const int64_t half = ceil_div(length, 2);
  const bool has_lanes = dim == (problem.is_planar() ? kW : kInner);
  int64_t unit = has_lanes ? problem.lanes : 1;
  if (dim < kAxes && problem.transposed && unit * problem.geometry.axes[dim].stride <= half) {
    unit *= problem.geometry.axes[dim].stride;
  }
  return std::min(length, ceil_div(half, unit) * unit);
}

// How much slower the whole gets when a tile is cut along `dim`: neighbours read some sources
// twice, and short runs of memory defeat the prefetcher.
double cut_penalty(const Problem& problem, const Extents& tile, const Extents& cut, int dim) {
  constexpr double kRunStartElements = 32;
  double run = 1;
  for (int d = dim; d <= kInner; ++d) run *= cut.length[d];
  const double reread =
      footprint(problem, cut) * tile.length[dim] / (footprint(problem, tile) * cut.length[dim]);
  return reread * (1 + kRunStartElements / run);
}

void choose_tile(const Problem& problem, Plan& plan) {
  constexpr double kMaxPenalty = 1.6;
  Extents& tile = plan.tile;
  for (int a = 0; a < kAxes; ++a) tile.length[a] = problem.mapping(a).targets();
  tile.length[kInner] = problem.geometry.inner;
  const double total = footprint(problem, tile) * problem.geometry.outer;
  double budget = std::max<double>(total / kTasks, kParallelElements);
  if (plan.step_count > 1) budget = std::min(budget, kScratchBytes / problem.state_bytes);

  const auto limit = [&](int dim, int64_t most) {
    while (tile.length[dim] > most) tile.length[dim] = halved(problem, dim, tile.length[dim]);
  };
  // Tables stay in cache too, unless that would have a long window read many times over.
  const auto most = [&](int a, int64_t length) {
    const Mapping mapping = problem.mapping(a);
    return std::max(length, mapping.stride() == 1 ? 4 * mapping.longest() : 0);
  };
  limit(kW, most(kW, kMaxTableLength));
  limit(1, most(1, kMaxTableLength));
  limit(0, most(0, ceil_div(kMaxTableLength, tile.length[1])));
  limit(kInner, kMaxTableLength);

  while (footprint(problem, tile) > budget) {
    Extents best = tile;
    double least = kMaxPenalty;
    for (int dim = 0; dim <= kInner; ++dim) {
      Extents cut = tile;
      cut.length[dim] = halved(problem, dim, tile.length[dim]);
      if (cut.length[dim] == tile.length[dim]) continue;
      const double penalty = cut_penalty(problem, tile, cut, dim);
      if (penalty < least) least = penalty, best = cut;
    }
    if (least == kMaxPenalty) break;
    tile = best;
  }

  const double elements = footprint(problem, tile);
  if (plan.step_count > 1) budget = kPlaneGroupBytes / problem.state_bytes;
  plan.planes = std::clamp<double>(budget / elements, 1, problem.geometry.outer);
  plan.grain = std::ceil(kParallelElements / (elements * plan.planes));
}

}  // namespace

Plan make_plan(const Problem& problem) {
  Plan plan;
  choose_steps(problem, plan);
  choose_tile(problem, plan);
  return plan;
}

}  // namespace torchpool::cpu
