// Which sources each target reduces, along one axis. Kernels see no difference between sliding and
// adaptive windows, or between the two directions.
#pragma once

#include <vector>

#include "cpu/problem.h"

namespace torchpool::cpu {

// The sources first, first + step, ...
struct Span {
  int64_t first;  // Counted from the table's origin.
  int64_t count;
  int64_t tap;  // This axis's share of the first source's tap.
  // Unless the divisor is fixed: forward, this axis's share of it. Transposed, a number that is the
  // same for two spans only if their sources have the same weights.
  int64_t divisor;
};

// The spans of a range of targets.
class SpanTable {
 public:
  SpanTable(const Problem& problem, const Traits& traits, int a);

  // Moves to these targets. Returns whether anything but the origin changed.
  bool seek(int64_t begin, int64_t size);

  // Empties every span, until the next seek.
  void clear();

  bool is_adaptive() const { return axis_.adaptive; }
  int64_t size() const { return spans_.size(); }
  const Span* spans() const { return spans_.data(); }
  // The sources used are among [origin, origin + extent).
  int64_t origin() const { return origin_; }
  int64_t extent() const { return extent_; }
  // What all taps lack.
  int64_t tap_origin() const { return index_taps_ ? origin_ * tap_pitch_ : 0; }

  // Transposed, this axis's share of the divisor of a source, counted from the origin.
  int64_t divisor_of(int64_t source) const;

  // The reciprocals of those, followed by zeros up to `size`.
  template <class T>
  void list_weights(T* weights, int64_t size) const;

  // From one source of a target to the next, and from the one's tap to the other's.
  const int64_t step;
  int64_t tap_step;
  // Targets this far apart have their sources on the same lattice of steps.
  const int64_t period;

 private:
  bool is_clear_of_edges(int64_t begin) const;
  void list_bins();
  void list_sliding();

  const Axis axis_;
  const Divisor divisor_;
  const bool transposed_, index_taps_, counts_;
  int64_t tap_pitch_;
  bool is_cleared_ = false;
  int64_t begin_ = 0, origin_ = 0, extent_ = 0;
  std::vector<Span> spans_, previous_;
};

}  // namespace torchpool::cpu
