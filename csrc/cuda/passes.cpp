#include "cuda/passes.h"

#include "cuda/plan.h"

namespace torchpool::cuda {

std::vector<Pass> separate(const Geometry& g, bool transposed) {
  // A pass through memory costs about as much as eight reads from cache.
  const double reads = static_cast<double>(terms(g, false)) * g.output_volume();
  if (reads < 16.0 * larger_volume(g) || fixed_window(g)) return {};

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
  if (passes.size() < 2) passes.clear();
  return passes;
}

}  // namespace torchpool::cuda
