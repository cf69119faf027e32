// One step of a plan, laid out on one tile: everything a kernel needs but the data.
#pragma once

#include <vector>

#include "cpu/lookahead.h"
#include "cpu/passes/segments.h"
#include "cpu/spans.h"

namespace torchpool::cpu {

// Of planes, and of D, H and W. Channels are adjacent.
struct Pitches {
  int64_t plane;
  int64_t axis[kAxes];
};

// One row of sources, or one source.
struct Term {
  int64_t offset;
  int64_t tap;
};

// A row of targets, whose windows hold these rows of sources.
struct Row {
  int64_t target;
  const Term* terms;
  int count;
  double divisor;
};

struct Pass {
  int64_t planes, channels;
  int64_t length[kAxes];          // In targets.
  const SpanTable* table[kAxes];  // Null for an axis that is passed through.
  Pitches source, target;
  // Each axis's share of an average's divisor, by target; null stands for ones.
  const double* divisors[kAxes];
  // W's share, when the "channels" are a planar tile's W.
  const void* channel_divisors;
  bool is_only_tile;  // Then the other threads are idle.

  // Kernels move these on as they go.
  mutable Lookahead source_ahead, target_ahead;
  mutable SliceLookahead slice_ahead;

  std::vector<Row> rows;
  std::vector<Term> terms;

  Span span(int a, int64_t i) const { return table[a] ? table[a]->spans()[i] : Span{i, 1, 0}; }
  double divisor(int a, int64_t i) const { return divisors[a] ? divisors[a][i] : 1; }
  // From one source of a target to the next.
  Term step(int a) const {
    return table[a] ? Term{table[a]->mapping().step() * source.axis[a], table[a]->tap_step()}
                    : Term{};
  }

  // For a planar tile whose W passes through. Its rows become pixels.
  void take_w_as_channels();

  // Fills `rows` and `terms` from the D and H axes.
  void list_rows();

  std::optional<Shift> shift_between_pixels(int64_t i, int64_t j) const;
};

}  // namespace torchpool::cpu
