// Prints the plan that `select` makes for each problem on the input, and runs nothing.
// A line is: operation, then a geometry as read_geometry takes it.
#include <cstdio>

#include "cpu/select.h"
#include "problems.h"

using namespace torchpool;
using namespace torchpool::cpu;

namespace {

// Those of float32 in 32-byte vectors.
Traits traits_for(const std::string& operation) {
  Traits traits{/*lanes=*/8, /*lane_bytes=*/4, /*fields=*/1, 4, 4};
  traits.has_stencil = traits.can_stream = true, traits.fixed_strides = 3;
  traits.merge_cost = traits.read_cost = 1;
  traits.is_idempotent = operation == "max" || operation == "argmax";
  traits.is_gradient = !traits.is_idempotent;
  traits.divides = traits.weighs = operation == "average" || operation == "average_gradient";
  if (operation == "argmax") traits.fields = 2, traits.taps = Taps::Recorded;
  if (operation == "max_gradient") {
    traits.fields = 2, traits.taps = Taps::Matched, traits.is_separable = false;
  }
  return traits;
}

}  // namespace

int main() {
  Geometry g;
  for (std::string operation; std::cin >> operation && harness::read_geometry(g);) {
    const Traits wide = traits_for(operation);
    // A quicker candidate, whose 16-bit lanes cannot hold every index.
    Traits narrow = wide;
    narrow.lanes = 16, narrow.lane_bytes = 2;
    const Traits candidates[] = {narrow, wide};
    double taps = 1;
    for (const Axis& axis : g.axes) taps *= axis.adaptive ? 256 : axis.kernel;
    g.index_taps = wide.taps != Taps::Unused && taps > kMaxByteTaps;
    Problem problem(g, /*transposed=*/operation.find("gradient") != std::string::npos, {nullptr});
    problem.is_aligned = true;
    const Plan plan = select(problem, {candidates + !g.index_taps, candidates + 2});

    constexpr const char* kEngines[] = {"fixed",     "stencil", "general", "global",
                                        "broadcast", "spread",  "scatter"};
    constexpr const char* kKernels[] = {"window", "scan", "rows", "transpose"};
    const GeneralPlan& general = plan.general;
    const bool is_general = plan.engine == Engine::General;
    std::printf("%s %d %ld %d %d", kEngines[static_cast<int>(plan.engine)], plan.candidate,
                is_general ? general.tiles : plan.grid.tiles, general.shares_windows,
                general.streams);
    for (int p = 0; is_general && p < general.pass_count; ++p) {
      std::printf(" %s", kKernels[static_cast<int>(general.passes[p].kernel)]);
    }
    std::printf("\n");
  }
}
