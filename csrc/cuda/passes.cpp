#include "cuda/passes.h"

#include "cuda/cost.h"
#include "cuda/plan.h"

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

  double cost = 0;
  for (const Pass& pass : passes) {
    const Geometry& part = pass.geometry;
    const double elements = result_count(part, false) + result_count(part, true);
    cost += std::max(make_plan(part, traits, true, limits).cost,
                     traffic_cost(elements * workspace_size));
  }
  return cost < make_plan(g, traits, true, limits).cost ? passes : std::vector<Pass>();
}

}  // namespace torchpool::cuda
