#include "cpu/passes/plan.h"

#include <algorithm>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/streaming.h"

namespace torchpool::cpu {
namespace {

constexpr double kScratchBytes = 256 << 10;    // A tile's states between passes, well inside L2.
constexpr double kPlaneGroupBytes = 16 << 10;  // Small planes go through the passes inside L1.
constexpr double kTasks = 64;                  // Enough for the cores of a large machine.
constexpr int64_t kMaxTableLength = 2048;

// Costs are rough counts of instructions for one plane; only their order matters.
double store_cost(const Problem& problem) {
  return 4 + problem.merge_cost / 2.0;
}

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
  const double read = problem.read_cost;
  const auto by_columns = [&](double fetch) {
    return std::ceil(targets / lanes) * (longest * (read + fetch) + 2 * store_cost(problem));
  };
  const bool has_columns = reduces_w_alone && longest <= kMaxChain;

  // Always possible, with one lane at work.
  Choice best{Method::Blocked, targets * (rows * longest * (read + 6) + 60)};
  best.consider(w.step() == 1, Method::Wide,
                targets * (rows * (std::ceil(longest / lanes) * read + 12) + 20));
  best.consider(has_columns, Method::Gathered, by_columns(3 * lanes));
  best.consider(has_columns && w.transposed && w.axis.dilation == 1 &&
                    (!w.axis.adaptive || w.sources() <= w.targets()),
                Method::Permuted, by_columns(4));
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
  const double cost = last == kW ? problem.read_cost : problem.merge_cost;
  // Scratch is paid for by the pass that reads it. Planes stay in L1; pixels take more room.
  const double store = store_cost(problem) + (last == kW ? 0 : (problem.is_planar() ? 6 : 24));
  const bool is_direct = terms <= kMaxDirectTerms;
  Choice best{is_direct ? Method::Direct : Method::Blocked,
              targets * (terms * cost + store + (terms <= kMaxUnrolledTerms ? 0 : 2 * terms + 20))};
  const Mapping axis = problem.mapping(last);
  best.consider(first == last && (axis.step() == 1 || axis.stride() == 1), Method::Scan,
                targets * ((2.0 * axis.sources() / axis.targets() + 1) * (cost + 2) + store +
                           2 * problem.merge_cost + 4));
  return best;
}

Step make_step(int first, int last, Choice choice) {
  Step step{{}, choice.method, choice.cost};
  for (int a = first; a <= last; ++a) step.reduces[a] = true;
  return step;
}

// The first pass reduces W and maybe more, which keeps ties in row-major order. Any axis before
// those gets a pass of its own.
void choose_steps(const Problem& problem, Plan& plan) {
  if (problem.is_one_pass) {
    plan.steps[plan.step_count++] = make_step(0, kW, {Method::Direct, 1});
    return;
  }
  if (problem.divides_sources()) plan.steps[plan.step_count++] = {{}, Method::Direct};
  const Plan start = plan;
  double least = HUGE_VAL, rows = 1;
  for (int first = kW; first >= 0; --first) {
    if (first < kW && problem.geometry.passes_through(first)) continue;
    if (first < kW && (rows *= problem.mapping(first).longest()) > kMaxChain) break;
    Plan candidate = start;
    double cost = 0;
    for (int a = first, last = kW; a >= 0; last = --a) {
      if (last < kW && problem.geometry.passes_through(a)) continue;
      const Choice choice = choose(problem, a, last);
      candidate.steps[candidate.step_count++] = make_step(a, last, choice);
      cost += choice.cost;
    }
    if (cost <= least) least = cost, plan = candidate;
  }
  // Where lanes along W are costly, a sum shrinks D and H first.
  const Mapping d = problem.mapping(0), h = problem.mapping(1), w = problem.mapping(kW);
  if (!problem.is_planar() || !problem.divides || problem.transposed) return;
  const Choice along_w = choose_planar(problem, 1, true);
  const double terms = static_cast<double>(d.longest()) * h.longest();
  const bool is_direct = terms <= kMaxDirectTerms;
  const Choice along_dh{is_direct ? Method::Direct : Method::Blocked,
                        ceil_div(w.sources(), problem.lanes) * (terms * problem.read_cost + 20) +
                            (is_direct ? 0 : 200)};
  if (terms <= kMaxChain * 16 &&
      (along_dh.cost + along_w.cost) * d.targets() * h.targets() < least) {
    plan.step_count = 2;
    plan.steps[0] = make_step(0, 1, along_dh);
    plan.steps[1] = make_step(kW, kW, along_w);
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
  constexpr double kRunStartElements = 96;
  double run = 1;
  for (int d = dim; d <= kInner; ++d) run *= cut.length[d];
  const double reread =
      footprint(problem, cut) * tile.length[dim] / (footprint(problem, tile) * cut.length[dim]);
  // With a longer dimension outside the cut, the tile is no longer one run that can be prefetched.
  bool breaks_run = false;
  for (int d = 0; d < dim; ++d) breaks_run |= problem.mapping(d).reach(tile.length[d]) > 1;
  breaks_run &=
      tile.length[dim] == (dim == kInner ? problem.geometry.inner : problem.mapping(dim).targets());
  return reread * (breaks_run ? 1.25 : 1) * (1 + kRunStartElements / run);
}

void choose_tile(const Problem& problem, Plan& plan) {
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
    // Only leaving the cache, or leaving cores idle, justifies much more work.
    const double size = footprint(problem, tile);
    const bool is_urgent =
        (plan.step_count > 1 && size * problem.state_bytes > 4 * kScratchBytes) || size > total / 8;
    const double most_penalty = is_urgent ? 1.3 : 1.2;
    double least = most_penalty;
    for (int dim = 0; dim <= kInner; ++dim) {
      Extents cut = tile;
      cut.length[dim] = halved(problem, dim, tile.length[dim]);
      if (cut.length[dim] == tile.length[dim]) continue;
      const double penalty = cut_penalty(problem, tile, cut, dim);
      if (penalty < least) least = penalty, best = cut;
    }
    if (least == most_penalty) break;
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
  plan.streams = pays_to_stream(problem, problem.element_bytes) && !problem.geometry.index_taps &&
                 plan.steps[plan.step_count - 1].method == Method::Direct &&
                 plan.tile.length[kInner] * problem.element_bytes % kLineBytes == 0;
  return plan;
}

}  // namespace torchpool::cpu
