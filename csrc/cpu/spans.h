// Which source positions each target position reduces, along one axis. Forward, the sources are a
// window's inputs; transposed, they are the windows that hold an input. Kernels see no difference.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/types.h"

namespace torchpool::cpu {

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Axis& axis, bool transposed) : axis(axis), transposed(transposed) {}

  int64_t sources() const { return axis.sources(transposed); }
  int64_t targets() const { return axis.targets(transposed); }
  // Between the sources of one target.
  int64_t step() const { return transposed ? axis.cover_step : axis.dilation; }
  // Between neighbouring targets' kernels, or 0 if that varies.
  int64_t stride() const {
    return axis.adaptive || (transposed && axis.stride > 1) ? 0 : axis.stride;
  }

  // Bounds on the sources of one target, and on the range that those of `targets` neighbours cover.
  int64_t longest() const { return axis.longest(transposed); }
  int64_t reach(int64_t targets) const { return axis.reach(transposed, targets); }

  Axis axis;
  bool transposed = false;
};

struct Span {
  int64_t first;  // Counted from the table's origin.
  int64_t count;
  int64_t tap;  // This axis's share of the first source's tap.
};

// The spans of a range of targets.
class SpanTable {
 public:
  SpanTable() = default;
  // A tap is a position times `tap_pitch`: in the input if `index_taps`, else in the kernel.
  SpanTable(const Mapping& mapping, int64_t tap_pitch, bool index_taps);

  // Moves to these targets. Returns whether anything but the origin changed.
  bool seek(int64_t begin, int64_t size);

  // Empties every span, until the next seek.
  void clear();

  const Mapping& mapping() const { return mapping_; }
  int64_t begin() const { return begin_; }
  int64_t size() const { return size_; }
  // The sources used are among [origin, origin + extent).
  int64_t origin() const { return origin_; }
  int64_t extent() const { return extent_; }
  // Followed by enough empty spans to fill any vector.
  const Span* spans() const { return spans_.data(); }
  // From the tap of one source to that of the next.
  int64_t tap_step() const { return tap_step_; }
  // What all taps lack.
  int64_t tap_origin() const { return index_taps_ ? origin_ * tap_pitch_ : 0; }

 private:
  bool is_clear_of_edges(int64_t begin) const;

  Mapping mapping_;
  int64_t tap_pitch_ = 0, tap_step_ = 0;
  bool index_taps_ = false, is_cleared_ = false;
  int64_t begin_ = 0, size_ = 0, origin_ = 0, extent_ = 0;
  std::vector<Span> spans_;
};

// A table for each axis, with taps as `geometry` defines them.
void make_span_tables(const Geometry& geometry, bool transposed, SpanTable (&tables)[kAxes]);

}  // namespace torchpool::cpu
