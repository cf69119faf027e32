// How many threads share one result, and how they divide its window.
#pragma once

#include "cuda/plan/traits.h"

namespace torchpool::cuda {

// All counts are powers of two, given by their exponents.
struct Team {
  int neighbour_bits = 0;  // Adjacent threads that take adjacent channels instead of one result.
  int axis_bits[kAxes] = {};

  TORCHPOOL_HOST_DEVICE int bits() const { return axis_bits[0] + axis_bits[1] + axis_bits[2]; }
  TORCHPOOL_HOST_DEVICE int bits_in_block() const {
    return bits() < kBlockBits - neighbour_bits ? bits() : kBlockBits - neighbour_bits;
  }
  TORCHPOOL_HOST_DEVICE int block_bits() const { return bits() - bits_in_block(); }
};

// The smallest team for which no sum is too long, accesses coalesce, and the GPU is busy.
Team make_team(const Geometry&, const Traits&, Access, const Limits&);

// The team that merges what the blocks of `team` have left.
Team merging_team(const Team& team);

}  // namespace torchpool::cuda
