#include "cpu/indices/tap_decoder.h"

#include "cpu/simd/prefetch.h"
#include "cpu/simd/shuffles.h"

namespace torchpool::cpu {

template <class Index>
TapDecoder<Index>::TapDecoder(const Geometry& g, const void* taps)
    : g_(g),
      taps_(taps),
      volume_(g.output_volume()),
      tap_count_(g.outer * volume_ * g.inner),
      is_listed_(g.inner == 1 && ((volume_ <= kMostListed && g.outer > 4) ||
                                  g.axes[kW].output < 2 * kLanesOf<Vec<Index>>)) {}

// The window's place among the outputs, in a volume whose offset counts as 0.
template <class Index>
auto TapDecoder<Index>::window_of(int64_t pixel) const -> Start<int64_t> {
  const int64_t row = pixel / g_.axes[kW].output, slab = row / g_.axes[1].output;
  return {slab, row - slab * g_.axes[1].output, pixel - row * g_.axes[kW].output, 0};
}

// No further than the end of the row.
template <class Index>
INLINE void TapDecoder<Index>::advance(Start<int64_t>& window, int64_t pixels) const {
  if ((window.x += pixels) < g_.axes[kW].output) return;
  window.x = 0;
  if (++window.y < g_.axes[1].output) return;
  window.y = 0;
  if (++window.z == g_.axes[0].output) window.z = 0, window.offset += g_.input_volume() * g_.inner;
}

// Calls f(position among the taps, windows, is_inside) for vectors that cover them.
// `is_inside` is true_type if the windows are known to hold no padding. Offsets count from the
// first tap's volume.
template <class Index>
template <class F>
INLINE void TapDecoder<Index>::for_each_vector(int64_t first, int64_t count, const F& f) {
  using V = Vec<Index>;
  constexpr int kLanes = kLanesOf<V>;
  const Axis d = g_.axes[0], h = g_.axes[1], w = g_.axes[kW];
  const int64_t inner = g_.inner, pixel = first / inner % volume_;
  if (is_listed_) {
    // Small volumes share one list.
    const int64_t begin = volume_ <= kMostListed ? 0 : pixel;
    if (std::exchange(listed_, begin) != begin) {
      const int64_t size = std::min(kMostTaps + (volume_ <= kMostListed ? volume_ : 0), tap_count_);
      for (auto* list : {&list_.z, &list_.y, &list_.x, &list_.offset})
        list->resize(size + 3 * kLanes);
      Start<int64_t> at = window_of(begin);
      for (int64_t i = 0, length; i < size; i += length, advance(at, length)) {
        length = std::min(w.output - at.x, size - i);
        for (int k = 0; k < length; k += kLanes) {
          store(&list_.z[i + k], splat<V>(d.start(at.z))),
              store(&list_.y[i + k], splat<V>(h.start(at.y)));
          store(&list_.x[i + k], splat<V>(w.start(at.x + k)) + iota<V>() * Index(w.stride));
          store(&list_.offset[i + k], splat<V>(at.offset));
        }
      }
    }
    const int64_t skipped = pixel - begin;
    const Start<const Index*> list{&list_.z[skipped], &list_.y[skipped], &list_.x[skipped],
                                   &list_.offset[skipped]};
    for (int64_t i = 0; i < count; i += kLanes) {
      f(i,
        Start<V>{load<V>(list.z + i), load<V>(list.y + i), load<V>(list.x + i),
                 load<V>(list.offset + i)},
        std::false_type{});
    }
    return;
  }
  // Lanes run along a row's windows, or along one window's channels.
  const Index x_step = inner == 1 ? w.stride : 0, channel_step = inner > 1;
  const auto is_inside = [](const Axis& axis, int64_t i) {
    return axis.start(i) >= 0 && axis.start(i) + axis.span() <= axis.input;
  };
  Start<int64_t> at = window_of(pixel);
  for (int64_t i = 0, channel = first % inner; i < count; channel = 0) {
    const int64_t pixels = inner == 1 ? w.output - at.x : 1;
    const int64_t end = std::min(i + pixels * inner - channel, count);
    Start<V> windows{splat<V>(d.start(at.z)), splat<V>(h.start(at.y)),
                     splat<V>(w.start(at.x)) + iota<V>() * x_step,
                     splat<V>(at.offset + channel) + iota<V>() * channel_step};
    const auto run = [&](auto inside) INLINED {
      for (; i < end; i += kLanes) {
        f(i, windows, inside);
        if constexpr (!inside) windows.x += kLanes * x_step;
        windows.offset += kLanes * channel_step;
      }
    };
    const bool inside = inner > 1 && is_inside(w, at.x) && is_inside(h, at.y) && is_inside(d, at.z);
    inside ? run(std::true_type{}) : run(std::false_type{});
    i = end, advance(at, pixels);
  }
}

// tap = (z * kh + y) * kw + x
template <class Index>
template <bool kAsOffsets, class Put>
INLINE void TapDecoder<Index>::decode_bytes(int64_t first, int64_t count, Index base,
                                            const Put& put) {
  using V = Vec<Index>;
  struct Along {
    Index input, kernel, dilation;
    Index reciprocal;  // Of the kernel. It is exact for bytes.

    Along(const Axis& axis)
        : input(axis.input),
          kernel(axis.kernel),
          dilation(axis.dilation),
          reciprocal(ceil_div(1u << 16, uint32_t(axis.kernel))) {}
  } const d = g_.axes[0], h = g_.axes[1], w = g_.axes[kW];
  const bool is_deep = !g_.axes[0].is_identity() || d.input > 1;
  const bool is_dilated = h.dilation > 1 || w.dilation > 1;
  const Index scale = kAsOffsets ? g_.inner : 1, last_tap = d.kernel * h.kernel * w.kernel - 1;
  // What is linear in x, y and z is so in tap, tap / kw and z.
  const Index per_x = w.dilation * scale, per_y = h.dilation * w.input * scale;
  const Index per_row = per_y - w.kernel * per_x;
  const Index per_slab = d.dilation * h.input * w.input * scale - h.kernel * per_y;

  const uint8_t* taps = static_cast<const uint8_t*>(taps_) + first;
  uint8_t last_taps[kMostTaps + kSlack];
  if (first + count + kSlack > tap_count_) {
    std::memset(std::copy_n(taps, count, last_taps), 0, kSlack);
    taps = last_taps;
  }
  Lookahead{reinterpret_cast<uintptr_t>(taps + count), count}.advance();
  for_each_vector(first, count, [&](int64_t i, Start<V> start, auto is_inside) INLINED {
    const V tap = load<V>(taps + i);
    V row = tap * w.reciprocal >> 16, place{};
    V outside = last_tap - tap;  // Any position that is out of range sets the top bit.
    if constexpr (is_inside) {
      place =
          ((start.z * h.input + start.y) * w.input + start.x) * scale + tap * per_x + row * per_row;
      if (is_deep) place += (row * h.reciprocal >> 16) * per_slab;
    } else {
      V x = tap - row * w.kernel;
      if (is_deep) {
        const V slab = row * h.reciprocal >> 16, z = start.z + slab * d.dilation;
        row -= slab * h.kernel, place = z * h.input, outside |= z | (d.input - 1 - z);
      }
      if (is_dilated) row *= h.dilation, x *= w.dilation;
      const V y = start.y + row;
      x += start.x;
      outside |= y | (h.input - 1 - y) | x | (w.input - 1 - x);
      place = (place + y) * w.input + x;
      if (scale > 1) place *= scale;
    }
    if (kAsOffsets) place += start.offset + base;
    put(i, place | (V)((SignedOf<V>)outside < 0));
  });
}

template <class Index>
void TapDecoder<Index>::decode(int64_t first, int64_t count, int64_t origin, Index* offsets) {
  using V = Vec<Index>;
  using Wide = Vec<uint64_t>;
  const Index inner = g_.inner;
  const Index base = first / (volume_ * g_.inner) * g_.input_volume() * g_.inner - origin;
  if (!g_.index_taps) {
    return decode_bytes<true>(first, count, base,
                              [=](int64_t i, V v) INLINED { store(offsets + i, v); });
  }
  const auto* const taps = static_cast<const uint64_t*>(taps_) + first;
  const Bounded loader{tap_count_ - first};
  const uint64_t volume = g_.input_volume();
  const auto checked = [&](int64_t i) INLINED {
    const Wide index = loader.get<Wide>(taps, i);
    return (V)(index | (Wide)(index >= volume));
  };
  for_each_vector(first, count, [&](int64_t i, Start<V> start, auto) INLINED {
    V index = checked(i);
    if constexpr (sizeof(Index) == 4) index = unzip(index, checked(i + kLanesOf<Wide>)).even;
    store(offsets + i, (index * inner + start.offset + base) | (V)((SignedOf<V>)index < 0));
  });
}

template <class Index>
void TapDecoder<Index>::decode_indices(int64_t first, int64_t count, bool streams,
                                       int64_t* indices) {
  using V = Vec<Index>;
  decode_bytes<false>(first, count, 0, [=](int64_t i, V v) INLINED {
    // What a whole vector spills is written again later.
    if (__builtin_expect(i + kLanesOf<V> > count, false)) {
      return put_indices(Partial{static_cast<int>(count - i)}, indices, i, (SignedOf<V>)v);
    }
    if (!streams) prefetch_ahead_of(indices + i);
    put_indices(MaybeStreamed{streams}, indices, i, (SignedOf<V>)v);
  });
}

template class TapDecoder<uint32_t>;
template class TapDecoder<uint64_t>;

}  // namespace torchpool::cpu
