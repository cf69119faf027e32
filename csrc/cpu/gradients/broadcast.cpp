// The gradients of global pooling. Each element gets its channel's share: for an average all pixels
// have it, and for a maximum only that at the tap.
#include <vector>

#include "cpu/coverage.h"
#include "cpu/gradients/gradients.h"
#include "cpu/gradients/write_run.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

template <class T>
class Filler {
  using Bits = Unsigned<sizeof(T)>;
  using V = Vec<Bits>;
  using Sums = Vec<Math<T>>;
  static constexpr int kLanes = kLanesOf<V>;

 public:
  Filler(const Problem& problem, const Operands& operands)
      : problem_(problem),
        operands_(operands),
        taps_(operands.inputs[1].data),
        length_(problem.geometry.input_volume()),
        channels_(problem.geometry.inner),
        divisor_(problem.divisor.fixed) {}

  void fill_planes(int64_t begin, int64_t end) const {
    note_variant([] {});
    for_each_part(begin, end, [&](Part part, const T* source, Bits* to) INLINED {
      using Raw = Elements<T, Sums>;
      V shares{};
      if (taps_ == nullptr) {
        const auto share =
            narrow<T>(widen<Sums, T>(splat<Raw>(load_raw<LaneOf<Raw>>(source))) / divisor_);
        shares = splat<V>(load_raw<Bits>(&share));
      }
      write_run(to, part.count, false, [=](int64_t) INLINED { return shares; });
      if (taps_ != nullptr && winner(part, 0) < part.count)
        to[winner(part, 0)] = load_raw<Bits>(source);
    });
  }

  void fill_pixels(int64_t begin, int64_t end) const {
    note_variant([] {});
    const bool streams = Isa::kCanStream && problem_.pays_to_stream(sizeof(T));
    if constexpr (Isa::kCanStream) {
      if (streams) note_variant(StreamedBroadcast{});
    }
    // A few channels are repeated, so that several pixels fill a run of vectors.
    const int64_t channels = channels_, together = std::max<int64_t>(4 * kLanes / channels, 1);
    const int64_t run = together * channels;
    std::vector<Bits> pixel(2 * (run + kLanes));
    Bits *const shares = pixel.data(), *const winners = shares + run + kLanes;
    for_each_part(begin, end, [&](Part part, const T* source, Bits* to) {
      if (taps_ != nullptr) {
        std::memcpy(shares, source, channels * sizeof(T));
        for (int64_t c = 0; c < channels; ++c) winners[c] = winner(part, c);
      } else {
        for (int64_t c = 0; c < channels; c += kLanesOf<Sums>) {
          store(reinterpret_cast<T*>(shares) + c,
                Bounded{channels}.get<Sums>(source, c) / divisor_);
        }
      }
      for (int64_t c = channels; c < run; ++c) {
        shares[c] = shares[c - channels], winners[c] = winners[c - channels] - 1;
      }
      for (int64_t i = 0; i < part.count; i += together, to += run) {
        const int64_t size = std::min(together, part.count - i) * channels;
        if (taps_ == nullptr) {
          write_run(to, size, streams, [=](int64_t c) INLINED { return load<V>(shares + c); });
          continue;
        }
        write_run(to, size, streams, [=, at = splat<V>(i)](int64_t c) INLINED {
          return keep(load<V>(winners + c) == at, load<V>(shares + c));
        });
      }
    });
    if (streams) finish_streaming();
  }

 private:
  // Pixels of one plane, few enough to be counted in 16 bits.
  struct Part {
    int64_t plane, first, count;
  };

  // Counted from the part's first pixel. It is the part's count if the tap is elsewhere.
  int64_t winner(Part part, int64_t channel) const {
    const int64_t at = part.plane * channels_ + channel;
    const uint64_t tap = problem_.geometry.index_taps ? static_cast<const int64_t*>(taps_)[at]
                                                      : static_cast<const uint8_t*>(taps_)[at];
    return std::min<uint64_t>(tap - part.first, part.count);
  }

  // Covers pixels [begin, end) of the whole result.
  template <class Fill>
  INLINE void for_each_part(int64_t begin, int64_t end, const Fill& fill) const {
    for (Part part{begin / length_, begin % length_, 0}; begin < end; begin += part.count) {
      if ((part.first += part.count) == length_) part = {part.plane + 1, 0, 0};
      part.count = std::min({end - begin, length_ - part.first, int64_t{INT16_MAX}});
      fill(part,
           static_cast<const T*>(operands_.inputs[0].data) + problem_.source_plane(part.plane),
           static_cast<Bits*>(operands_.outputs[0].data) + begin * channels_);
    }
  }

  const Problem problem_;
  const Operands operands_;
  const void* const taps_;
  const int64_t length_, channels_;
  const Math<T> divisor_;
};

}  // namespace

void broadcast(const Problem& problem, const Operands& operands) {
  const Geometry& g = problem.geometry;
  with_float_type(operands.inputs[0].dtype, [&](auto element) {
    parallel_for(g.outer * g.input_volume(), ceil_div(kParallelElements, g.inner),
                 [&](int64_t begin, int64_t end) {
                   const Filler<decltype(element)> filler(problem, operands);
                   problem.is_planar() ? filler.fill_planes(begin, end)
                                       : filler.fill_pixels(begin, end);
                 });
  });
}

}  // namespace torchpool::cpu
