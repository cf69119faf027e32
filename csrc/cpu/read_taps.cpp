// Operations that give one result for each tap.
#include "cpu/cpu_kernels.h"
#include "cpu/lookahead.h"
#include "cpu/parallel.h"
#include "cpu/tap_decoder.h"

namespace torchpool::cpu {
namespace {

// Calls f(plane, position in the output, channel, count, signed indices) for all outputs.
template <class F>
void for_each_tap(const Geometry& g, const void* taps, const F& f) {
  constexpr int64_t kPieceWidth = 2048;
  const int64_t height = g.axes[1].output, width = g.axes[2].output;
  const int64_t piece_width = std::min(width, kPieceWidth);
  const int64_t piece_height =
      std::clamp<int64_t>(kParallelElements / (piece_width * g.inner), 1, height);
  const int64_t across = ceil_div(width, piece_width), down = ceil_div(height, piece_height);
  const int64_t grain = ceil_div(kParallelElements, piece_height * piece_width * g.inner);
  with_index_type(g.input_volume(), [&](auto index) {
    parallel_for(
        g.outer * g.axes[0].output * down * across, grain, [&](int64_t begin, int64_t end) {
          TapDecoder<decltype(index)> decoder(g, taps);
          for (int64_t piece = begin; piece < end; ++piece) {
            const int64_t x = piece % across * piece_width,
                          y = piece / across % down * piece_height;
            const int64_t slab = piece / across / down;
            const int64_t z = slab % g.axes[0].output, plane = slab / g.axes[0].output;
            decoder.seek(
                {{z, y, x},
                 {z + 1, std::min(y + piece_height, height), std::min(x + piece_width, width)}});
            decoder.for_each(plane, 1, 0, g.inner, 0,
                             [=](int64_t at, int64_t channel, int count, auto indices, auto is_real)
                                 TORCHPOOL_INLINE_LAMBDA {
                                   f(plane, at, channel, count, as_signed(indices | ~is_real));
                                 });
          }
        });
  });
}

}  // namespace

void CpuKernels::taps_to_indices(const Geometry& g, const uint8_t* taps, int64_t* indices) const {
  for_each_tap(g, taps,
               [=](int64_t, int64_t at, int64_t, int count, auto found) TORCHPOOL_INLINE_LAMBDA {
                 prefetch_ahead_of(indices + at);
                 store(indices + at, found, count);
               });
}

void CpuKernels::gather_taps(const Geometry& g, DType dtype, const void* input, const void* taps,
                             void* output) const {
  with_float_type(dtype, [&](auto element) {
    using Bits = Unsigned<sizeof(element)>;
    for_each_tap(g, taps, [&](int64_t plane, int64_t at, int64_t channel, int count, auto found) {
      const Bits* const volume =
          static_cast<const Bits*>(input) + plane * g.input_volume() * g.inner;
      for (int i = 0; i < count; ++i) {
        const int64_t from = g.inner == 1 ? found[i] : found[i] * g.inner + channel + i;
        static_cast<Bits*>(output)[at + i] = found[i] == kNoIndex ? 0 : volume[from];
      }
    });
  });
}

}  // namespace torchpool::cpu
