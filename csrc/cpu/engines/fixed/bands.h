// Cuts planes into bands of whole rows, and keeps a kernel's overrun inside the tensors.
//
// A cell is `stride` inputs along an axis, so that there is one to a window. A kernel moves whole
// vectors of cells, even at a row's end. What it writes there belongs to rows that come later.
#pragma once

#include "cpu/problem.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

// One of the two tensors, in elements. A slab of a volume counts as a plane.
struct Side {
  int64_t rows, row, plane;
  int64_t stride;
  int64_t step;  // How much of the next band to prefetch, for each row of each strip.
};

// Rows [begin, end) of cells, in some adjacent planes.
struct Band {
  Operands operands;
  int64_t source_start, target_start;  // The first cell.
  int64_t planes, begin, end;
  int64_t next_slab;  // From a window's first slab of sources to its second.
  int first_tap;      // Transposed, the tap at which the targets' slab starts in a window.
  int64_t source_lead = 0, target_lead = 0;  // To the next band.
};

class Bands {
 public:
  using Kernel = Callback<const Band&>;

  static constexpr int64_t kMaxRows = 64;

  // Whether rows are long enough to keep lanes busy, and short enough that several fit the cache.
  static bool suit(const Problem& problem, const Traits& traits);

  Bands(const Problem& problem, const Traits& traits, const Operands& operands);

  // Calls work(begin, end) in parallel, on ranges for `for_each`.
  void share_out(Callback<int64_t, int64_t> work) const;
  void for_each(int64_t begin, int64_t end, Kernel kernel) const;

  Side source, target;

 private:
  // The elements of a band's first plane that it reads or writes, counted from its first cell.
  Interval<int64_t> sources_of(const Band& band) const;
  int64_t targets_of(const Band& band) const;

  Band band(int64_t index) const;
  int64_t target_end(const Band& band) const;
  void run_within(const Band& band, int64_t target_limit, Kernel kernel) const;
  void run_on_copies(const Band& band, Kernel kernel) const;

  const Problem& problem_;
  const Operands operands_;
  const int64_t source_end_;
  const int64_t depth_;    // Slabs of sources that a band reads.
  const int64_t overrun_;  // Before and after a row.
  int64_t cells_, rows_, planes_;
  int64_t per_plane_, per_batch_, planes_per_batch_;
};

}  // namespace torchpool::cpu
