// What a statistic is: one struct, which both back ends run over any windows, with or without a
// mask. It is a template over its lanes `L`, derives from Statistic, and has
//
//   Real                      that of L
//   State                     a struct of L::V, all 0 for a window with nothing in it
//   a constructor             from a Formula
//   State of(count, x)        a window of one element; both are 0 if that is absent
//   State merge(a, b)         two windows together, in either order
//   Results<V> result(state)
//
// The gradient of a global statistic can be one kernel too. That is a second struct, which derives
// from Gradient and has `V at(x, start, factors)`.
#pragma once

#include <limits>

#include "core/dispatch.h"

namespace torchpool {

// The lanes of a GPU's thread. The CPU's, in cpu/reductions/statistic.h, are vectors with the same
// operations. So a statistic takes no branch on a V: it chooses with ?:, lane by lane.
template <class RealType>
struct ScalarLanes {
  using Real = RealType;
  using V = Real;
  using Bits = Unsigned<sizeof(Real)>;  // Of the same shape as V.

  static TORCHPOOL_INLINE V multiply_add(V a, V b, V c) { return a * b + c; }
  // A NaN in `a` is kept.
  static TORCHPOOL_INLINE V larger(V a, V b) { return b > a ? b : a; }
  static TORCHPOOL_INLINE V smaller(V a, V b) { return b < a ? b : a; }
};

// For a divisor of moderate size. On a GPU it may be off by two units in the last place, since an
// exact float32 division takes several times the instructions.
template <class V>
TORCHPOOL_INLINE V quick_quotient(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) return __fdividef(a, b);
#endif
  return a / b;
}

template <class V>
struct Results {
  V first, second = V{};
};

// The defaults, which a statistic may hide.
struct Statistic {
  static constexpr int kResults = 1;
  static constexpr const char* kParameter = nullptr;  // Its operator's name for Formula::number.
  static constexpr int kMergeInstructions = 20;       // Roughly, for the planners.
  static constexpr bool kIsGlobalOnly = false;        // That spares compiling the other engines.
  // It has `State of_block(block)`, a quicker way through global windows on the CPU. See
  // cpu/engines/global/block.h.
  static constexpr bool kTakesBlocks = false;
};

// One result's Coefficients.
template <class V>
struct Factors {
  V scale, center, shift;
};

// As it stands, the gradient of a mean.
template <class L>
struct Gradient {
  using V = typename L::V;
  static constexpr bool kReadsInput = false;
  // It has `factors(given, count)`, which prepares one result's. Otherwise it gets no shift.
  static constexpr bool kReadsCounts = false;

  Gradient() = default;
  TORCHPOOL_INLINE explicit Gradient(const Formula&) {}

  // A long formula comes in two halves, since a CPU cannot overlap the turns of one long loop.
  TORCHPOOL_INLINE bool has_start() const { return false; }
  TORCHPOOL_INLINE V start(V /*x*/, V /*center*/) const { return V{}; }

  TORCHPOOL_INLINE V at(V /*x*/, V /*start*/, Factors<V> f) const { return f.scale; }
};

}  // namespace torchpool
