// The one place that chooses how a problem is run. The choice follows from the problem and the
// traits alone, never from the thread count, which is what makes every result repeatable.
#pragma once

#include <optional>

#include "cpu/general/job.h"
#include "cpu/general/plan.h"
#include "cpu/stencil/program.h"

namespace torchpool::cpu {

enum class Engine {
  Fixed,    // fixed/
  Stencil,  // stencil/
  General,  // general/
  // Some gradients have kernels that are no reductions.
  Global,   // backward/global.cpp
  Spread,   // backward/spread.cpp
  Scatter,  // backward/scatter.cpp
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
Plan select(const Problem& problem, Range<Traits> candidates);

}  // namespace torchpool::cpu
