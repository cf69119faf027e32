// Walks a problem's tiles, and lays the plan's passes out on each.
#pragma once

#include <c10/util/FunctionRef.h>

#include "cpu/passes/pass.h"
#include "cpu/passes/plan.h"

namespace torchpool::cpu {

class Tiles {
 public:
  Tiles(const Problem& problem, const Plan& plan);

  static int64_t count(const Problem& problem, const Plan& plan);

  // Visits tiles [begin, end), alike ones together. `visit` is told if the passes were laid anew.
  void for_each(int64_t begin, int64_t end, c10::function_ref<void(bool)> visit);

  // Points the passes' lookaheads at the current tile.
  void aim();

  Pass passes[Plan::kMaxSteps];
  // Of the current tile's first element.
  int64_t source_offset = 0, target_offset = 0, first_index = 0;
  int64_t source_end = 0;        // Of the whole tensor.
  int64_t scratch_size[2] = {};  // Step s writes to scratch s % 2, unless it is the last.

  // Whether step s takes a planar tile's W for its channels.
  bool has_w_as_channels(int s) const;
  // W's share of the divisor in step s, or an empty vector.
  const std::vector<double>& w_divisors(int s) const { return divisors_of(s)[kW]; }

 private:
  using Divisors = std::vector<double>[kAxes];

  // The memory to fetch while the current tile is worked on.
  struct Reach {
    uintptr_t first;
    int64_t bytes;
    bool is_slice = false;  // Only some channels of each pixel are wanted.
  };

  Reach reach(bool of_sources) const;
  const Divisors& divisors_of(int s) const;
  bool seek(int64_t place, const int64_t* along);
  void list_divisors(int a);
  void lay_out_passes();
  double turns(int s) const;

  const Problem& problem_;
  const Plan& plan_;

  Pitches source_pitches_, target_pitches_;
  SpanTable tables_[kAxes];
  Divisors source_divisors_, target_divisors_, no_divisors_;
};

}  // namespace torchpool::cpu
