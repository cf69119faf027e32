#include "cuda/plan/team.h"

namespace torchpool::cuda {

Team make_team(const Geometry& g, const Traits& traits, Access access, const Limits& limits) {
  int64_t left[kAxes];  // Terms per thread.
  for (int a = 0; a < kAxes; ++a) left[a] = g.axes[a].longest(traits.transposed);
  if (access == Access::Row) left[kW] = ceil_div<int64_t>(left[kW], traits.lanes(access));
  const int channels = access == Access::Channels ? traits.lanes(access) : 1;
  const int access_bytes = traits.source_size * traits.lanes(access);

  Team team;
  const int64_t line_elements = std::min(kCacheLine / traits.source_size, kWarp * channels);
  while ((2 * channels << team.neighbour_bits) <= std::min(g.inner, line_elements)) {
    ++team.neighbour_bits;
  }
  const int64_t items = result_count(g, traits.transposed) / channels;
  for (;;) {
    const int64_t rows = left[0] * left[1];
    const int taller = left[0] > left[1] ? 0 : 1;
    const int abreast_bits = team.neighbour_bits + team.axis_bits[kW];
    // Each member adds merges. Where those are costly, whole sectors are coalescing enough.
    const bool spares_merges = traits.merge_cost > 0 && (access_bytes << abreast_bits) >= kSector;
    const bool scattered = 2 * g.inner <= line_elements && abreast_bits < kWarpBits &&
                           left[kW] > (spares_merges ? 16 : 4);
    // Growing past a block costs a second launch.
    const bool fills_block = team.neighbour_bits + team.bits() >= kBlockBits;
    const bool idle =
        items < (limits.busy_threads >> team.bits()) && rows * left[kW] > (fills_block ? 32 : 8);
    int a;
    if (left[kW] > kMaxChain || scattered) {
      a = kW;
    } else if (rows > kMaxChain) {
      a = taller;
    } else if (idle) {
      a = left[kW] > left[taller] ? kW : taller;
    } else {
      return team;
    }
    ++team.axis_bits[a];
    left[a] = ceil_div<int64_t>(left[a], 2);
  }
}

Team merging_team(const Team& team) {
  Team next{team.neighbour_bits};
  int& bits = next.axis_bits[kW];
  bits = std::min(team.block_bits(), kBlockBits - team.neighbour_bits);
  while ((int64_t{kMaxChain} << bits) < (int64_t{1} << team.block_bits())) ++bits;
  return next;
}

}  // namespace torchpool::cuda
