#include "cuda/plan/patch.h"

#include <array>
#include <bitset>
#include <vector>

namespace torchpool::cuda {
namespace {

struct Tap {
  int number;
  std::array<int, kAxes> place;
};

std::vector<Tap> list_taps(const Geometry& g, Footprint footprint) {
  std::vector<Tap> taps;
  const int height = g.axes[1].kernel, width = g.axes[2].kernel;
  for (int t = 0; t < g.kernel_volume(); ++t) {
    if (footprint.has(t)) taps.push_back({t, {t / width / height, t / width % height, t % width}});
  }
  return taps;
}

// The second window lies this many taps further along an axis. With no shift there is only one.
struct Shift {
  int axis = 0, places = 0, numbers = 0;

  bool keeps(const Tap& tap, Footprint footprint) const {
    return tap.place[axis] >= places && footprint.has(tap.number - numbers);
  }
};

// Along the outermost axis that leaves each window at most `own` taps, so that a warp reads rows.
Shift choose_shift(const Geometry& g, const std::vector<Tap>& taps, Footprint footprint, int own) {
  int pitch = g.kernel_volume();
  for (int a = 0; a < kAxes; ++a) {
    const Axis& axis = g.axes[a];
    pitch /= axis.kernel;
    if (axis.output <= axis.cover_step || axis.kernel + axis.cover_tap_step > Patch::kMaxSide) {
      continue;
    }
    const int places = axis.cover_tap_step;
    const Shift shift{a, places, places * pitch};
    const auto is_lost = [&](const Tap& tap) { return !shift.keeps(tap, footprint); };
    if (std::count_if(taps.begin(), taps.end(), is_lost) <= own) return shift;
  }
  return {};
}

void place_slot(Patch& patch, const Geometry& g, int slot, const std::array<int, kAxes>& place) {
  uint32_t offset = 0;
  for (int a = 0; a < kAxes; ++a) {
    offset = offset * g.axes[a].input + place[a] * g.axes[a].dilation;
    for (int end = place[a] + 1; end <= patch.sides[a]; ++end) {
      patch.before[a][end] |= uint64_t{1} << slot;
    }
  }
  patch.offsets[slot] = offset * g.inner;
  patch.used |= uint64_t{1} << slot;
}

}  // namespace

std::optional<Patch> plan_patch(const Geometry& g, Quantile quantile, Footprint footprint) {
  const auto is_long = [](const Axis& axis) { return axis.kernel > Patch::kMaxSide; };
  if (g.index_taps || g.kernel_volume() > kMaxByteTaps ||
      std::any_of(g.axes, g.axes + kAxes, is_long)) {
    return std::nullopt;
  }
  const std::vector<Tap> taps = list_taps(g, footprint);
  const int count = taps.size();
  if (count > Patch::kMaxTaps) return std::nullopt;

  Patch patch;
  for (int n = 1; n <= count; ++n) patch.ranks[n] = quantile.rank(n);
  while (count > kPatchShapes[patch.shape].common + kPatchShapes[patch.shape].own) ++patch.shape;
  const auto [common, own] = kPatchShapes[patch.shape];
  const Shift shift = choose_shift(g, taps, footprint, own);
  for (int a = 0; a < kAxes; ++a) patch.sides[a] = g.axes[a].kernel;
  patch.sides[shift.axis] += shift.places;

  std::bitset<kMaxByteTaps> second_has;
  int next_common = 0, next_own = common;
  for (const Tap& tap : taps) {
    const bool is_common = next_common < common && shift.keeps(tap, footprint);
    const int slot = is_common ? next_common++ : next_own++;
    place_slot(patch, g, slot, tap.place);
    patch.taps[0][slot] = tap.number;
    if (is_common) second_has.set(patch.taps[1][slot] = tap.number - shift.numbers);
  }
  if (shift.places == 0) return patch;

  patch.counts[shift.axis] = 2;
  next_own = common + own;
  for (Tap tap : taps) {
    if (second_has[tap.number]) continue;
    tap.place[shift.axis] += shift.places;
    place_slot(patch, g, next_own, tap.place);
    patch.taps[1][next_own++] = tap.number;
  }
  return patch;
}

}  // namespace torchpool::cuda
