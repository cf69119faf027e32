// Cuts a problem of sliding windows into tiles, each of which is staged in a small padded buffer.
//
// An axis of the input is seen as cells of `stride` elements, so that there is one cell to a
// window, and the elements at the same place in their cells make a phase. With each phase in a
// block of its own, every window has its taps at the same distances, and a whole tile is one flat
// loop.
#pragma once

#include "cpu/problem.h"

namespace torchpool::cpu {

constexpr int kMaxShuffledStride = 4;  // The phases of longer strides are gathered.

// A tap of window i is in cell i + shift of this phase.
struct Location {
  int64_t shift, phase;
};

inline Location locate(const Axis& axis, int64_t tap) {
  const int64_t position = axis.start(0) + tap * axis.dilation;
  const int64_t phase = (position % axis.stride + axis.stride) % axis.stride;
  return {(position - phase) / axis.stride, phase};
}

// A pooled axis, or one that passes through with windows of one element.
struct Dim {
  Axis axis;
  int64_t source_pitch, target_pitch;  // In the tensors.
  int64_t tap_pitch;                   // From one tap of a window to the next.
  int64_t index_pitch;                 // From one input to the next, in an index tap.
  int64_t cells;                       // Of targets.
  int64_t lead, halo;                  // Target cell c reads cells c + lead to c + lead + halo.
  int64_t tile;                        // In cells.
  int64_t pitch;                       // In the buffer.
  const double* weights;               // Of its taps, or null.

  bool is_cut() const { return tile < cells; }
};

struct Grid {
  // Batches, planes, the pooled axes and channels.
  static constexpr int kMaxRank = kAxes + 3;

  bool transposed;
  const Weights* weights;
  int rank = 0;
  Dim dims[kMaxRank];  // Lanes run along the last.
  int64_t phases = 1;  // Blocks that the input's side has.
  int64_t extent;      // Elements of a block that a tile uses.
  int64_t tiles, grain;
  int64_t source_end;
  double cost;              // Of staging every tile, in rough cycles.
  int first_dense_dim = 0;  // From this one on, a slice's sources have no gaps.

  const Dim& lane_dim() const { return dims[rank - 1]; }
};

Grid make_grid(const Problem& problem, const Traits& traits);

}  // namespace torchpool::cpu
