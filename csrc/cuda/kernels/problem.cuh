// A geometry as the kernels see it: each result reduces a box of source elements. Pooling reads
// windows of its input; its transposes read the windows that cover each input position.
#pragma once

#include "cuda/kernels/divider.cuh"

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
  Int tap_pitch;     // Of a kernel position for byte taps, of an input position for indices.
  Int first_weight;  // Its place in a list of the weights of W, H and D.
  bool index_taps;
  bool identity;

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
};

// Where a result lies.
template <class Int>
struct Place {
  Int d, h, w;
  Int source;  // The offset of its channel at the start of its volume.
};

template <class Int>
struct Problem {
  Dimension<Int> d, h, w;
  Int source_size, result_size;  // Of a volume.
  Divider<Int> channels, columns, rows, slices;

  // With weights, each axis counts its taps apart.
  Problem(const Geometry& g, bool transposed, bool with_taps, const Pitches& pitches = {},
          bool with_weights = false)
      : source_size(g.inner), result_size(g.inner) {
    Int tap_pitch = with_taps || with_weights, first_weight = 0;
    const auto next = [&](const Axis& a) {
      const auto n = [](int64_t value) { return static_cast<Int>(value); };
      const Dimension<Int> dimension{
          {n(a.input), n(a.output), n(a.kernel), n(a.stride), n(a.dilation), n(a.pad_before),
           n(a.pad_after), n(a.cover_step), n(a.cover_tap_step), n(a.stride_inverse), a.adaptive},
          source_size,
          result_size,
          tap_pitch,
          first_weight,
          g.index_taps,
          a.is_identity()};
      source_size *= a.sources(transposed);
      result_size *= a.targets(transposed);
      with_weights ? first_weight += a.kernel : tap_pitch *= g.index_taps ? a.input : a.kernel;
      return dimension;
    };
    w = next(g.axes[2]);
    h = next(g.axes[1]);
    d = next(g.axes[0]);
    if (pitches.axis[kW] != 0) {
      source_size = pitches.plane;
      d.source_pitch = pitches.axis[0];
      h.source_pitch = pitches.axis[1];
      w.source_pitch = pitches.axis[2];
    }
    channels = Divider<Int>(g.inner);
    columns = Divider<Int>(w.targets(transposed));
    rows = Divider<Int>(h.targets(transposed));
    slices = Divider<Int>(d.targets(transposed));
  }

  __host__ TORCHPOOL_DEVICE const Dimension<Int>& axis(int a) const {
    return a == 0 ? d : a == 1 ? h : w;
  }

  // Of the result at this offset.
  TORCHPOOL_DEVICE Place<Int> place(Int offset) const {
    const Int channel = channels.peel(offset);
    const Int column = columns.peel(offset);
    const Int row = rows.peel(offset);
    const Int slice = slices.peel(offset);
    return {slice, row, column, offset * source_size + channel};
  }
};

// The input position at kernel position `tap` of a sliding window, or kNoIndex.
template <class Int>
TORCHPOOL_DEVICE Int position_of(const BasicAxis<Int>& axis, Int window, Int tap) {
  if (tap >= axis.kernel) return kNoIndex;
  const Int position = axis.start(window) + tap * axis.dilation;
  return position >= 0 && position < axis.input ? position : kNoIndex;
}

template <class Int>
TORCHPOOL_DEVICE int64_t load_tap(const void* taps, bool index_taps, Int offset) {
  return index_taps ? static_cast<const int64_t*>(taps)[offset]
                    : static_cast<const uint8_t*>(taps)[offset];
}

template <class Int>
TORCHPOOL_DEVICE void store_tap(void* taps, bool index_taps, Int offset, Int tap) {
  index_taps ? void(static_cast<int64_t*>(taps)[offset] = tap)
             : void(static_cast<uint8_t*>(taps)[offset] = tap);
}

}  // namespace torchpool::cuda
