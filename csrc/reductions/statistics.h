// The statistics and gradients that each back end compiles.
#pragma once

#include "reductions/power_mean.h"
#include "reductions/variance.h"

namespace torchpool {

template <template <class> class Listed>
struct Entry {
  template <class L>
  using For = Listed<L>;
};

template <class Entry, class L>
using Chosen = typename Entry::template For<L>;

template <template <class> class... Listed>
struct FormulaList {
  template <template <class> class Wanted>
  static constexpr int place_of() {
    constexpr bool is_wanted[] = {std::is_same_v<Entry<Listed>, Entry<Wanted>>...};
    int place = 0;
    while (!is_wanted[place]) ++place;
    return place;
  }

  // Calls `f` with the Entry at a place.
  template <class F>
  static void visit(int place, const F& f) {
    ((place-- == 0 ? f(Entry<Listed>{}) : void()), ...);
  }
};

using Statistics = FormulaList<Variance, PowerMean>;
using Gradients = FormulaList<Gradient, VarianceGradient, PowerMeanGradient>;

}  // namespace torchpool
