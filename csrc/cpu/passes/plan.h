// Chooses the passes and the tiles for a reduction. A plan depends on the geometry alone, never on
// the thread count, which is what makes every result repeatable.
#pragma once

#include "cpu/operands.h"
#include "cpu/spans.h"

namespace torchpool::cpu {

enum class Method {
  // Lanes along the channels, or along a planar W that the step leaves alone:
  Direct,   // short windows
  Blocked,  // long ones that hardly overlap
  Scan,     // long ones that overlap
  // Lanes along a planar W that the step reduces:
  Permuted,  // short windows, where the sources of neighbouring targets lie within one vector
  Gathered,  // short ones, anywhere
  Wide,      // long ones
};

// Method::Direct takes windows of this many terms, and is quickest with those that it unrolls.
constexpr int kMaxDirectTerms = 16, kMaxUnrolledTerms = 9;

struct Step {
  bool reduces[kAxes];
  Method method;
  double cost = 0;  // Compared with that of the plan's other steps.
};

// The operands, and what a plan needs to know of their reduction (reductions.h).
struct Problem : Operands {
  bool divides = false;  // It is a sum, whose axes may go in any order.
  bool is_one_pass = false;
  int lanes = 1;
  int element_bytes = 1, state_bytes = 1;
  int merge_cost = 1, read_cost = 1;

  Mapping mapping(int a) const { return {geometry.axes[a], transposed}; }
  // Each source is divided before the sum, in a step of its own.
  bool divides_sources() const { return divides && transposed && divisor.fixed == 0; }
};

// Lengths along D, H and W, then inner.
constexpr int kInner = kAxes;
struct Extents {
  int64_t length[kAxes + 1];
};

struct Plan {
  static constexpr int kMaxSteps = kAxes + 1;
  int step_count = 0;
  Step steps[kMaxSteps];
  Extents tile;          // In targets.
  int64_t planes;        // Of `outer`, to a tile.
  int64_t grain;         // Tiles that are worth a thread.
  bool streams = false;  // The result is written past the caches.
};

Plan make_plan(const Problem& problem);

}  // namespace torchpool::cpu
