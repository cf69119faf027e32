// Turns stored taps into flat indices, a vector at a time, and trusts none of them.
#pragma once

#include "cpu/loaders.h"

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

  TapDecoder(const Geometry& g, const void* taps)
      : g_(g), taps_(taps), size_(g.outer * g.output_volume() * g.inner) {
    int64_t pitch = 1;
    for (int a = kAxes - 1; a >= 0; pitch *= g.axes[a--].input) {
      tables_[a] = SpanTable({g.axes[a], false}, 1, false);
      pitch_[a] = pitch;
      tap_pitch_[a] = static_cast<Index>(g.axes[a].dilation) * pitch;
    }
  }

  void seek(const OutputBox& box) {
    box_ = box;
    if (g_.index_taps) return;
    for (int a = 0; a < kAxes - 1; ++a) tables_[a].seek(box.begin[a], box.end[a] - box.begin[a]);
    if (!tables_[2].seek(box.begin[2], box.end[2] - box.begin[2])) return;
    const size_t size = tables_[2].size() + kLanes;
    w_start_.resize(size), w_skipped_.resize(size), w_count_.resize(size);
    for (size_t x = 0; x < size; ++x) {
      const Span span = tables_[2].spans()[x];
      w_start_[x] = start(2, span), w_skipped_[x] = span.tap, w_count_[x] = span.count;
    }
  }

  // Calls f(position in the output, channel, count, indices) for the box's outputs in these planes
  // and channels. Lanes run along the channels, or along W if inner is 1. Indices count from the
  // first plane's volume, and are all ones for what is not a real element.
  template <class F>
  TORCHPOOL_INLINE void for_each(int64_t first_plane, int64_t planes, int64_t first_channel,
                                 int64_t channels, const F& f) const {
    const bool is_planar = g_.inner == 1;
    const int64_t width = box_.end[2] - box_.begin[2], inner = g_.inner;
    const int64_t pixels = is_planar ? 1 : width, run = is_planar ? width : channels;
    const Decode decode(*this);
    for (int64_t p = 0; p < planes; ++p) {
      const Index plane_index = p * g_.input_volume();
      for (int64_t z = box_.begin[0]; z < box_.end[0]; ++z) {
        for (int64_t y = box_.begin[1]; y < box_.end[1]; ++y) {
          const int64_t row = ((first_plane + p) * g_.axes[0].output + z) * g_.axes[1].output + y;
          const int64_t row_at = (row * g_.axes[2].output + box_.begin[2]) * inner + first_channel;
          const auto visit = [&](const auto& indices_at) TORCHPOOL_INLINE_LAMBDA {
            for (int64_t x = 0; x < pixels; ++x) {
              for (int64_t i = 0; i < run; i += kLanes) {
                const int64_t at = row_at + x * inner + i;
                f(at, i, static_cast<int>(std::min<int64_t>(kLanes, run - i)),
                  indices_at(at, x, i));
              }
            }
          };
          if (g_.index_taps) {
            visit([&](int64_t at, int64_t, int64_t)
                      TORCHPOOL_INLINE_LAMBDA { return decode.index(at, plane_index); });
            continue;
          }
          const Span d = tables_[0].spans()[z - box_.begin[0]];
          const Span h = tables_[1].spans()[y - box_.begin[1]];
          Index origin = plane_index + start(0, d) + start(1, h);
          for (int a = 0; a < kAxes; ++a) origin += tables_[a].origin() * pitch_[a];
          const Index* const w_start = w_start_.data();
          const uint32_t *const w_skipped = w_skipped_.data(), *const w_count = w_count_.data();
          visit([&](int64_t at, int64_t x, int64_t i) TORCHPOOL_INLINE_LAMBDA {
            const auto along_w = [&](const auto* lanes) TORCHPOOL_INLINE_LAMBDA {
              using V = Vec<std::decay_t<decltype(*lanes)>, kLanes>;
              return is_planar ? load<V>(lanes + i) : splat<V>(lanes[x]);
            };
            return decode.byte(at, along_w(w_start) + origin, d, h, along_w(w_skipped),
                               along_w(w_count));
          });
        }
      }
    }
  }

 private:
  using Small = Vec<uint32_t>;

  // The constants of the inner loop, where no store can alias them.
  struct Decode {
    const void* taps;
    Bounded loader;
    uint64_t volume;
    uint32_t kernel[kAxes], reciprocal[kAxes];
    Index tap_pitch[kAxes];

    explicit Decode(const TapDecoder& decoder)
        : taps(decoder.taps_), loader{{}, decoder.size_}, volume(decoder.g_.input_volume()) {
      for (int a = 0; a < kAxes; ++a) {
        kernel[a] = decoder.g_.index_taps ? 1 : decoder.g_.axes[a].kernel;
        reciprocal[a] = ceil_div(1 << 16, kernel[a]);  // Divides any byte exactly.
        tap_pitch[a] = decoder.tap_pitch_[a];
      }
    }

    TORCHPOOL_INLINE Indices index(int64_t at, Index plane_index) const {
      using Wide = Vec<uint64_t>;
      const auto half = [&](int64_t from) TORCHPOOL_INLINE_LAMBDA {
        const Wide index =
            loader.get<Wide>(static_cast<const uint64_t*>(taps), std::min(from, loader.end));
        return (index + plane_index) | (Wide)(index >= volume);
      };
      const Wide low = half(at), high = half(at + kLanes / 2);
      if constexpr (sizeof(Index) == 4) return shuffle<EveryOther<0>>((Indices)low, (Indices)high);
      return generate<Indices>(
          [&](int i) { return (i < kLanes / 2 ? low : high)[i % (kLanes / 2)]; });
    }

    TORCHPOOL_INLINE Indices byte(int64_t at, Indices start, const Span& d, const Span& h,
                                  Small w_skipped, Small w_count) const {
      const Small tap = loader.get<Small>(static_cast<const uint8_t*>(taps), at);
      const Small row = tap * reciprocal[2] >> 16, x = tap - row * kernel[2];
      auto is_real = x - w_skipped < w_count;
      Indices index = start + convert<Indices>(x) * tap_pitch[2];
      Small y = row;
      if (kernel[0] > 1) {
        const Small z = row * reciprocal[1] >> 16;
        y -= z * kernel[1];
        is_real &= z - splat<Small>(d.tap) < splat<Small>(d.count);
        index += convert<Indices>(z) * tap_pitch[0];
      }
      is_real &= y - splat<Small>(h.tap) < splat<Small>(d.count > 0 ? h.count : 0);
      index += convert<Indices>(y) * tap_pitch[1];
      return index | (Indices)convert<decltype(as_signed(index))>(~is_real);
    }
  };

  // The index at which a span's kernel starts, counted from the table's origin. It may wrap.
  Index start(int a, const Span& span) const {
    return static_cast<Index>(span.first * pitch_[a]) -
           static_cast<Index>(span.tap) * tap_pitch_[a];
  }

  const Geometry& g_;
  const void* taps_;
  int64_t size_;
  OutputBox box_;
  SpanTable tables_[kAxes];
  int64_t pitch_[kAxes];
  Index tap_pitch_[kAxes];
  std::vector<Index> w_start_;
  std::vector<uint32_t> w_skipped_, w_count_;
};

// Calls f with the narrowest type that can count this many elements.
template <class F>
void with_index_type(int64_t elements, const F& f) {
  elements <= INT32_MAX ? f(uint32_t{}) : f(uint64_t{});
}

}  // namespace torchpool::cpu
