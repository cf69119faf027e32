// Turns stored taps into flat indices, a vector at a time, and trusts none of them.
#pragma once

#include "cpu/loaders.h"
#include "cpu/lookahead.h"
#include "cpu/spans.h"
#include "cpu/tap_parts.h"

namespace torchpool::cpu {

// Outputs [begin, end) along each axis.
struct OutputBox {
  int64_t begin[kAxes], end[kAxes];
};

// `Index` is unsigned, and its signed twin can hold any index of the volume.
template <class Index>
class TapDecoder {
 public:
  static constexpr int kLanes = kLanesOf<Vec<float>>;
  using Indices = Vec<Index, kLanes>;

  TapDecoder(const Geometry& g, const void* taps) : g_(g), taps_(taps) {
    int64_t pitch = 1;
    for (int a = kAxes - 1; a >= 0; pitch *= g.axes[a--].input) {
      axes_[a].table = SpanTable({g.axes[a], false}, 1, false);
      axes_[a].pitch = pitch;
      axes_[a].tap_pitch = static_cast<Index>(g.axes[a].dilation) * pitch;
    }
  }

  void seek(const OutputBox& box) {
    box_ = box;
    for (int a = 0; a < kAxes && !g_.index_taps; ++a) {
      AlongAxis& axis = axes_[a];
      if (!axis.table.seek(box.begin[a], box.end[a] - box.begin[a])) continue;
      const size_t size = axis.table.size() + kLanes;
      axis.start.resize(size), axis.above.resize(size), axis.below.resize(size);
      for (size_t i = 0; i < size; ++i) {
        const Span span = axis.table.spans()[i];
        const uint32_t first = span.count > 0 ? span.tap : 1, last = first + span.count - 1;
        axis.start[i] = static_cast<Index>(span.first * axis.pitch) - first * axis.tap_pitch;
        axis.above[i] = (kGuard - first) << field(a);
        axis.below[i] = (kGuard + last) << field(a);
      }
    }
  }

  // Calls f(position in the output, channel, count, indices, is_real) for the box's outputs in
  // these planes and channels. Lanes run along the channels, or along W if inner is 1. Indices
  // count from the first plane's volume, less `origin`.
  template <class F>
  void for_each(int64_t plane, int64_t planes, int64_t channel, int64_t channels, Index origin,
                F f) const {
    if (g_.index_taps) return visit<false, false>(plane, planes, channel, channels, origin, f);
    for (const AlongAxis& axis : axes_) origin -= axis.table.origin() * axis.pitch;
    if (g_.inner == 1) return visit<true, true>(plane, planes, channel, channels, origin, f);
    return visit<true, false>(plane, planes, channel, channels, origin, f);
  }

 private:
  using Small = Vec<uint32_t>;

  // A byte tap's three kernel positions are packed into fields, each under a guard bit. Adding
  // `above`, or subtracting from `below`, clears the guard of a position outside the real taps.
  static constexpr uint32_t kGuard = 1 << 9;
  static constexpr int field(int a) { return 10 * (kAxes - 1 - a); }
  static constexpr uint32_t kGuards = kGuard << field(0) | kGuard << field(1) | kGuard << field(2);

  struct AlongAxis {
    SpanTable table;
    int64_t pitch;
    Index tap_pitch;
    std::vector<Index> start;  // Where each kernel starts, from the table's origin. It may wrap.
    std::vector<uint32_t> above, below;
  };

  template <bool kBytes, bool kWVaries, class F>
  __attribute__((noinline)) void visit(int64_t first_plane, int64_t planes, int64_t channel,
                                       int64_t channels, Index origin, F f) const {
    const auto& [d, h, w] = axes_;
    const int64_t inner = g_.inner, width = box_.end[2] - box_.begin[2];
    const int64_t pixels = inner == 1 ? 1 : width, run = inner == 1 ? width : channels;
    const int64_t row_pitch = g_.axes[2].output * inner, rows = box_.end[1] - box_.begin[1];
    const uint64_t volume = g_.input_volume();
    const Bounded loader{g_.outer * g_.output_volume() * inner};
    const void* const taps = taps_;
    const int64_t lead = lead_of(inner, channels);
    const Index* const w_start = w.start.data();
    const uint32_t *const w_above = w.above.data(), *const w_below = w.below.data();
    const TapParts parts = kBytes
                               ? TapParts(g_.axes[0].kernel, g_.axes[1].kernel, g_.axes[2].kernel)
                               : TapParts(1, 1, 1);
    const auto to_index = parts.weights(d.tap_pitch, h.tap_pitch, w.tap_pitch);
    const auto to_fields = parts.weights<uint32_t>(1 << field(0), 1 << field(1), 1);

    for (int64_t p = 0; p < planes; ++p) {
      for (int64_t z = 0; z < box_.end[0] - box_.begin[0]; ++z) {
        const int64_t slab = (first_plane + p) * g_.axes[0].output + box_.begin[0] + z;
        int64_t row_at = (slab * g_.axes[1].output + box_.begin[1]) * row_pitch +
                         box_.begin[2] * inner + channel;
        const Index slab_start = p * volume - origin + (kBytes ? d.start[z] : 0);
        for (int64_t y = 0; y < rows; ++y, row_at += row_pitch) {
          for (int64_t x = 0; x < (kWVaries ? 1 : pixels); ++x) {
            const auto sum = [&](auto along_dh, const auto* along_w) TORCHPOOL_INLINE_LAMBDA {
              return splat<Vec<decltype(along_dh), kLanes>>(along_dh + (kWVaries ? 0 : along_w[x]));
            };
            const Indices start =
                kBytes ? sum(slab_start + h.start[y], w_start) : splat<Indices>(slab_start);
            const Small above = kBytes ? sum(d.above[z] + h.above[y], w_above) : Small{};
            const Small below = kBytes ? sum(d.below[z] + h.below[y], w_below) : Small{};
            const auto decode = [&](int64_t i, int count,
                                    const auto& load) TORCHPOOL_INLINE_LAMBDA {
              const int64_t at = row_at + x * inner + i;
              if constexpr (kBytes) {
                const auto at_w = [&](auto v, const auto* along_w) TORCHPOOL_INLINE_LAMBDA {
                  return kWVaries ? v + load_raw<decltype(v)>(along_w + i) : v;
                };
                const Small tap = load.template get<Small>(static_cast<const uint8_t*>(taps), at);
                prefetch(static_cast<const uint8_t*>(taps), at + lead);
                const Small packed = parts.weigh(tap, to_fields);
                const Indices index = at_w(start, w_start) + parts.weigh(tap, to_index);
                const auto is_real = ((at_w(above, w_above) + packed) &
                                      (at_w(below, w_below) - packed) & kGuards) == kGuards;
                f(at, i, count, index, (Indices)convert<decltype(as_signed(index))>(is_real));
              } else {
                using Wide = Vec<uint64_t>;
                const auto half = [&](int64_t from) TORCHPOOL_INLINE_LAMBDA {
                  const Wide index = load.template get<Wide>(static_cast<const uint64_t*>(taps),
                                                             std::min(from, loader.end));
                  return index | (Wide)(index >= volume);
                };
                const Indices index = join<Indices>(half(at), half(at + kLanes / 2));
                f(at, i, count, index + start, (Indices)(as_signed(index) >= 0));
              }
            };
            int64_t i = 0;
            for (; i + kLanes <= run; i += kLanes) decode(i, kLanes, Contiguous{});
            if (i < run) decode(i, run - i, loader);
          }
        }
      }
    }
  }

  template <class V>
  static TORCHPOOL_INLINE V join(Vec<uint64_t> low, Vec<uint64_t> high) {
    if constexpr (sizeof(Index) == 4) {
      return shuffle<EveryOther<0>>((V)low, (V)high);
    } else {
      return concatenate<V>(low, high);
    }
  }

  const Geometry& g_;
  const void* taps_;
  OutputBox box_;
  AlongAxis axes_[kAxes];
};

// Calls f with the narrowest type that can count this many elements.
template <class F>
void with_index_type(int64_t elements, const F& f) {
  elements <= INT32_MAX ? f(uint32_t{}) : f(uint64_t{});
}

}  // namespace torchpool::cpu
