// The flat loops that turn a staged tile's sources into its targets, the same for every tile.
#pragma once

#include <c10/util/SmallVector.h>

#include "cpu/staged/grid.h"

namespace torchpool::cpu {

// Offsets count elements of one buffer, which starts with the sources' blocks.
struct Stencil {
  struct Term {
    int64_t offset, tap;
  };
  using Terms = c10::SmallVector<Term, 9>;

  // buffer[target + i] merges buffer[term.offset + i] of all terms in order, for i < length.
  struct Step {
    int64_t target, length;
    Terms terms;
  };

  // What a reduction allows.
  enum class Merging {
    AtOnce,       // Each target in one step, from the sources.
    Disjoint,     // Windows from shorter ones.
    Overlapping,  // Windows from shorter ones, which may share terms.
  };

  // A step may move whole chunks of this many elements.
  Stencil(const Grid& grid, int64_t chunk, Merging merging);

  int64_t block;         // From one phase's block to the next.
  int64_t sources_size;  // Of the sources' blocks together.
  int64_t size;
  c10::SmallVector<Step, 4> steps;
  c10::SmallVector<int64_t, 8> results;  // Where each phase of the targets ends up.
};

bool suits_a_stencil(const Operands& operands, bool is_separable);

// Whether every index tap, counted from its window's start, is below `limit`.
bool index_taps_fit(const Geometry& g, int64_t limit);

}  // namespace torchpool::cpu
