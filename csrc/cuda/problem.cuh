// A geometry as the kernels see it: each result reduces a box of source elements. Pooling reads
// windows of its input; its transposes read the windows that cover each input position.
#pragma once

#include "cuda/divider.cuh"

namespace torchpool::cuda {

// One axis of a box. A tap is the sum of its axes' shares, in either of its forms.
template <class Int>
struct Range {
  Int first = 0;
  Int count = 1;
  Int step = 1;
  Int tap = 0;
  Int tap_step = 0;
  Int padded_count = 1;

  // What falls to one of 2^bits threads that take turns.
  TORCHPOOL_DEVICE Range share(Int thread, int bits) const {
    if (thread >= count) return {0, 0};
    const Int threads = Int{1} << bits;
    return {first + thread * step, (count - thread + threads - 1) >> bits, step * threads,
            tap + thread * tap_step, tap_step * threads};
  }
};

template <class Int>
struct Box {
  Range<Int> d, h, w;
};

template <class Int>
struct Dimension : BasicAxis<Int> {
  Int source_pitch;
  Int result_pitch;
  Int tap_pitch;  // Of a kernel position for byte taps, of an input position for indices.
  bool index_taps;
  bool identity;

  // The same, with what a kernel knows of it as constants that fold into the window rules.
  TORCHPOOL_DEVICE Dimension assuming(Int kernel, Int stride) const {
    Dimension known = *this;
    known.kernel = kernel;
    known.stride = known.cover_tap_step = stride;
    known.dilation = known.cover_step = 1;
    known.adaptive = false;
    return known;
  }

  template <bool kTransposed>
  TORCHPOOL_DEVICE Range<Int> range(Int at) const {
    const Int index = index_taps && (kTransposed || identity) ? at * tap_pitch : 0;
    if (identity) return {at, 1, 1, index};
    if constexpr (kTransposed) {
      const Cover<Int> c = this->cover(at);
      if (index_taps) return {c.first, c.count, this->cover_step, index};
      return {c.first, c.count, this->cover_step, c.first_tap * tap_pitch,
              c.count > 1 ? -this->cover_tap_step * tap_pitch : 0};
    } else {
      const Window<Int> w = this->window(at);
      const Int tap_step = index_taps ? (w.count > 1 ? this->dilation : 0) : 1;
      return {w.first,
              w.count,
              this->dilation,
              (index_taps ? w.first : w.first_tap) * tap_pitch,
              tap_step * tap_pitch,
              w.padded_count};
    }
  }

  // A position after `at`, up to which all input positions have the windows of `cover`.
  TORCHPOOL_DEVICE Int end_of_run(Int at, const Range<Int>& cover) const {
    if (this->dilation != 1 || cover.count == 0) return at + 1;
    const Window<Int> oldest = this->window(cover.first);
    const Int next = cover.first + cover.count;
    const Int end = next < this->output ? this->window(next).first : this->input;
    return clamped(end, at + 1, oldest.first + oldest.count);
  }
};

// Where an item of work lies.
template <class Int>
struct Place {
  Int d, h, w;
  Int source;  // The offset of its channels at the start of its volume.
  Int result;  // The offset of its channels at (d, 0, w).
};

template <class Int>
struct Problem {
  Dimension<Int> d, h, w;
  Int source_size, result_size;  // Of a volume.
  Int rows, shift;
  Divider<Int> packs, columns, groups, strips, slices;
  Divider<Int> row_taps;  // h.tap_pitch

  // By default an item is one result, and its number is that result's offset.
  Problem(const Geometry& g, bool transposed, bool with_taps, Strips items = {})
      : source_size(g.inner), result_size(g.inner), rows(items.rows), shift(items.shift) {
    Int tap_pitch = with_taps;
    const auto next = [&](const Axis& a) {
      const auto n = [](int64_t value) { return static_cast<Int>(value); };
      const Dimension<Int> dimension{
          {n(a.input), n(a.output), n(a.kernel), n(a.stride), n(a.dilation), n(a.pad_before),
           n(a.pad_after), n(a.cover_step), n(a.cover_tap_step), n(a.stride_inverse), a.adaptive},
          source_size,
          result_size,
          tap_pitch,
          g.index_taps,
          a.is_identity()};
      source_size *= a.sources(transposed);
      result_size *= a.targets(transposed);
      tap_pitch *= g.index_taps ? a.input : a.kernel;
      return dimension;
    };
    w = next(g.axes[2]);
    h = next(g.axes[1]);
    d = next(g.axes[0]);
    packs = Divider<Int>(items.group > 0 ? items.group : g.inner / items.lanes);
    groups = Divider<Int>(g.inner / items.lanes / packs.divisor());
    columns = Divider<Int>(w.targets(transposed));
    strips = Divider<Int>(ceil_div(h.targets(transposed) + shift, rows));
    slices = Divider<Int>(d.targets(transposed));
    if (with_taps) row_taps = Divider<Int>(h.tap_pitch);
  }

  __host__ TORCHPOOL_DEVICE Int items_per_volume() const {
    return slices.divisor() * strips.divisor() * groups.divisor() * columns.divisor() *
           packs.divisor();
  }

  // These are the same problem, with what a kernel knows of it as constants that fold away.
  TORCHPOOL_DEVICE Problem assuming_planar() const {
    Problem known = *this;
    known.packs = {};
    known.w.source_pitch = known.w.result_pitch = 1;
    return known;
  }

  // A lone axis is H.
  template <int kRank>
  TORCHPOOL_DEVICE Problem assuming_rank() const {
    Problem known = *this;
    if (kRank < 3) {
      known.slices = {};
      known.d.identity = true;
    }
    if (kRank < 2) {
      known.columns = {};
      known.w.identity = true;
      known.h.source_pitch = known.h.result_pitch = w.source_pitch;
    }
    return known;
  }

  template <int kLanes>
  TORCHPOOL_DEVICE Place<Int> place(Int item) const {
    const Int pack = packs.peel(item);
    const Int column = columns.peel(item);
    const Int group = kLanes > 1 ? groups.peel(item) : 0;
    const Int channel = (group * packs.divisor() + pack) * kLanes;
    const Int row = strips.peel(item) * rows - shift;
    const Int slice = slices.peel(item);
    return {slice, row, column, item * source_size + channel,
            item * result_size + slice * d.result_pitch + column * w.result_pitch + channel};
  }
};

}  // namespace torchpool::cuda
