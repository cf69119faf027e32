// The flat loops that turn a staged tile's sources into its targets, the same for every tile.
#pragma once

#include <vector>

#include "cpu/engines/stencil/grid.h"

namespace torchpool::cpu {

// Offsets count elements of one buffer, which starts with the sources' blocks.
struct Program {
  using Terms = std::vector<Term>;

  // buffer[target + i] merges buffer[term.offset + i] of all terms in order, for i < length.
  struct Step {
    int64_t target, length;
    Terms terms;
    bool is_weighted;  // Otherwise the terms' weights are all 1.
  };

  Program(const Grid& grid, const Traits& traits);

  int64_t block;         // From one phase's block to the next.
  int64_t sources_size;  // Of the sources' blocks together.
  int64_t size;
  std::vector<Step> steps;
  std::vector<int64_t> results;  // Where each phase of the targets ends up.
};

// A step works on this many vectors at a time, as many as the registers hold.
constexpr int vectors_per_turn(int fields) {
  return fields > 1 ? 4 : 8;
}

}  // namespace torchpool::cpu
