#include "cuda/plan/passes.h"

#include "cuda/plan/cost.h"
#include "cuda/plan/plan.h"

namespace torchpool::cuda {

std::vector<Pass> separate(const Geometry& g, const Traits& traits, int workspace_size,
                           const Limits& limits) {
  // Windows that read each element only a few times cannot gain, so they skip the search.
  const double reads = static_cast<double>(terms(g, false)) * g.output_volume();
  if (reads < 16.0 * larger_volume(g)) return {};
  const bool transposed = traits.transposed;

  std::vector<Pass> passes;
  int64_t before = transposed ? g.output_volume() : g.input_volume(), after = 1;
  for (int a = kAxes - 1; a >= 0; --a) {
    const Axis& axis = g.axes[a];
    const int64_t length = axis.targets(transposed);
    before /= axis.sources(transposed);
    if (before * after > larger_volume(g) / length) return {};  // Too much workspace.
    if (!axis.is_identity()) {
      passes.push_back({Geometry{g.outer * before, {{}, {}, axis}, after * g.inner}, a});
    }
    after *= length;
  }
  if (passes.size() < 2) return {};

  // The costs of large windows are about this many times the instructions that they really take.
  constexpr double kOverestimate = 1.7;
  const auto traffic = [&](const Pass& pass) {
    const double elements = result_count(pass.geometry, false) + result_count(pass.geometry, true);
    return kOverestimate * traffic_cost(elements * workspace_size);
  };
  // The traffic alone often rules the passes out, which spares planning them.
  double gain = make_plan(g, traits, true, limits).cost;
  for (const Pass& pass : passes) gain -= traffic(pass);
  for (const Pass& pass : passes) {
    if (gain <= 0) break;
    gain -= std::max(make_plan(pass.geometry, traits, true, limits).cost - traffic(pass), 0.0);
  }
  return gain > 0 ? passes : std::vector<Pass>();
}

}  // namespace torchpool::cuda
