// The one place that chooses how a reduction is run. The choice follows from the problem and the
// traits alone, never from the thread count, which is what makes every result repeatable.
#pragma once

#include <optional>

#include "cpu/engines/general/job.h"
#include "cpu/engines/general/plan.h"
#include "cpu/engines/stencil/program.h"

namespace torchpool::cpu {

enum class Engine {
  Fixed,
  Stencil,
  General,
  Global,
  // Some gradients have kernels that are no reductions, in gradients/.
  Broadcast,
  Spread,
  Scatter,
  AfterExpansion,  // The choice is made for each part that `expand_mask` gives.
};

struct Plan {
  Problem problem;    // The same elements, but maybe in other axes.
  int candidate = 0;  // Which of the reductions runs.
  Engine engine = Engine::General;
  int fixed_window = 0;  // A place in kFixedWindows.
  Grid grid = {};
  std::optional<Program> program = {};
  GeneralPlan general = {};
};

// The candidates give the same result, where they apply. They come quickest first, and the last
// must take any problem.
Plan select(const Problem& problem, View<Traits> candidates);

}  // namespace torchpool::cpu
