// The gradients of global pooling. They need no tables, which would be as long as a plane.
#include <vector>

#include "cpu/cpu_kernels.h"
#include "cpu/loaders.h"
#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

// Pixels of one plane, few enough to be counted in 16 bits.
struct Part {
  int64_t plane, first, count;
};

// Gives each element its channel's share of the gradient: for an average all pixels have it, and
// for a max only that at the tap.
template <class T, bool kIsMax>
class Filler {
  using Bits = Unsigned<sizeof(T)>;
  using V = Vec<Bits>;
  static constexpr int kLanes = kLanesOf<V>;

 public:
  explicit Filler(const Operands& operands)
      : operands_(operands),
        length_(operands.geometry.input_volume()),
        channels_(operands.geometry.inner),
        divisor_(operands.divisor.fixed) {}

  void fill_planes(int64_t begin, int64_t end) const {
    note_variant([] {});
    for_each_part(begin, end, [&](Part part, const T* source, Bits* to) {
      const T share = kIsMax ? *source : T(static_cast<Math<T>>(*source) / divisor_);
      const V shares = kIsMax ? V{} : splat<V>(load_raw<Bits>(&share));
      for_each_vector<kLanes>(part.count, [=](int64_t x, int count) TORCHPOOL_INLINE_LAMBDA {
        prefetch_ahead_of(to + x);
        store(to + x, shares, count);
      });
      if (kIsMax && winner(part, 0) < part.count) to[winner(part, 0)] = load_raw<Bits>(&share);
    });
  }

  void fill_pixels(int64_t begin, int64_t end) const {
    note_variant([] {});
    const int64_t channels = channels_;
    const bool streams = pays_to_stream(operands_, sizeof(T));
    std::vector<Bits> pixel(2 * (channels + kLanes));
    Bits *const shares = pixel.data(), *const winners = shares + channels + kLanes;
    for_each_part(begin, end, [&](Part part, const T* source, Bits* to) {
      if constexpr (kIsMax) {
        std::memcpy(shares, source, channels * sizeof(T));
        for (int64_t c = 0; c < channels; ++c) winners[c] = winner(part, c);
      } else {
        for (int64_t c = 0; c < channels; c += kLanesOf<Vec<Math<T>>>) {
          store(reinterpret_cast<T*>(shares) + c,
                Bounded{channels}.get<Vec<Math<T>>>(source, c) / divisor_);
        }
      }
      V position{};
      for (int64_t i = 0; i < part.count; ++i, to += channels, position += 1) {
        const auto lanes_at = [=](int64_t c) TORCHPOOL_INLINE_LAMBDA {
          return kIsMax ? keep(load<V>(winners + c) == position, load<V>(shares + c))
                        : load<V>(shares + c);
        };
        write_run(to, channels, streams, lanes_at);
      }
    });
    if (streams) finish_streaming();
  }

 private:
  // Counted from the part's first pixel. It is the part's count if the tap is elsewhere.
  int64_t winner(Part part, int64_t channel) const {
    const int64_t at = part.plane * channels_ + channel;
    const uint64_t tap = operands_.geometry.index_taps
                             ? static_cast<const int64_t*>(operands_.source_taps)[at]
                             : static_cast<const uint8_t*>(operands_.source_taps)[at];
    return std::min<uint64_t>(tap - part.first, part.count);
  }

  // Covers pixels [begin, end) of the whole result.
  template <class Fill>
  TORCHPOOL_INLINE void for_each_part(int64_t begin, int64_t end, const Fill& fill) const {
    for (Part part{begin / length_, begin % length_, 0}; begin < end; begin += part.count) {
      if ((part.first += part.count) == length_) part = {part.plane + 1, 0, 0};
      part.count = std::min({end - begin, length_ - part.first, int64_t{UINT16_MAX}});
      fill(part, static_cast<const T*>(operands_.source.data) + operands_.source_plane(part.plane),
           static_cast<Bits*>(operands_.output) + begin * channels_);
    }
  }

  const Operands operands_;
  const int64_t length_, channels_;
  const Math<T> divisor_;
};

template <class T, bool kIsMax>
void fill(const Operands& operands) {
  const Geometry& g = operands.geometry;
  parallel_for(g.outer * g.input_volume(), ceil_div(kParallelElements, g.inner),
               [&](int64_t begin, int64_t end) {
                 const Filler<T, kIsMax> filler(operands);
                 operands.is_planar() ? filler.fill_planes(begin, end)
                                      : filler.fill_pixels(begin, end);
               });
}

}  // namespace

void global_transpose(DType dtype, const Operands& operands) {
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    operands.source_taps != nullptr ? fill<T, true>(operands) : fill<T, false>(operands);
  });
}

}  // namespace torchpool::cpu
