// One element at a time, for what is too rare to earn vector kernels: integer averages, and taps of
// integers or of volumes past kMaxIndexedVolume.
#include <algorithm>

#include "cpu/cpu_kernels.h"
#include "cpu/parallel.h"
#include "cpu/types.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

struct Box {
  Window<int64_t> along[kAxes];
};

// Calls f(element, index, tap) for the real elements of a window, in row-major order.
template <class T, class F>
void for_each_element(const Geometry& g, const Box& box, const T* volume, int64_t pitch,
                      const F& f) {
  const auto [d, h, w] = box.along;
  for (int64_t i = 0; i < d.count; ++i) {
    for (int64_t j = 0; j < h.count; ++j) {
      const int64_t z = d.first + i * g.axes[0].dilation, y = h.first + j * g.axes[1].dilation;
      const int64_t row = (z * g.axes[1].input + y) * g.axes[2].input + w.first;
      const int64_t row_tap = (d.first_tap + i) * g.axes[1].kernel + h.first_tap + j;
      for (int64_t k = 0; k < w.count; ++k) {
        const int64_t index = row + k * g.axes[2].dilation;
        f(volume[index * pitch], index, row_tap * g.axes[2].kernel + w.first_tap + k);
      }
    }
  }
}

// Calls f(position in the output, its window, its channel's volume in the input).
template <class T, class F>
void for_each_output(const Geometry& g, Source input, const F& f) {
  // Floats only come here from volumes of gigabytes.
  if constexpr (std::is_integral_v<T>) note_variant([] {});
  const int64_t per_batch = g.outer / input.batches, width = g.axes[2].output;
  const int64_t work = g.inner * ceil_div(g.input_volume(), g.output_volume());
  parallel_for(g.outer * g.output_volume(), ceil_div(kParallelElements, work),
               [&](int64_t begin, int64_t end) {
                 for (int64_t pixel = begin; pixel < end;) {
                   const int64_t row = pixel / width, slab = row / g.axes[1].output;
                   const int64_t plane = slab / g.axes[0].output;
                   const T* const volume = static_cast<const T*>(input.data) +
                                           plane / per_batch * input.batch_pitch +
                                           plane % per_batch * g.input_volume() * input.pixel_pitch;
                   Box box{{g.axes[0].window(slab % g.axes[0].output),
                            g.axes[1].window(row % g.axes[1].output)}};
                   for (; pixel < std::min(end, (row + 1) * width); ++pixel) {
                     box.along[2] = g.axes[2].window(pixel - row * width);
                     for (int64_t c = 0; c < g.inner; ++c) f(pixel * g.inner + c, box, volume + c);
                   }
                 }
               });
}

template <class T>
void find_extrema(const Geometry& g, Extremum extremum, Source input, T* output, void* taps) {
  using Limits = std::numeric_limits<Math<T>>;
  const bool is_max = extremum == Extremum::Max;
  const Math<T> highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  for_each_output<T>(g, input, [&](int64_t at, const Box& box, const T* volume) {
    Math<T> best = is_max ? lowest<Math<T>>() : highest;
    int64_t winner = kNoIndex;
    for_each_element(g, box, volume, input.pixel_pitch, [&](Math<T> v, int64_t index, int64_t tap) {
      const bool wins = (winner == kNoIndex) | (is_max ? v > best : v < best) | std::isnan(v);
      best = wins ? v : best;
      winner = wins ? (g.index_taps ? index : tap) : winner;
    });
    output[at] = best;
    if (g.index_taps) {
      static_cast<int64_t*>(taps)[at] = winner;
    } else {
      static_cast<uint8_t*>(taps)[at] = winner == kNoIndex ? kNoTap : winner;
    }
  });
}

}  // namespace

void max_pool_scalar(const Geometry& g, DType dtype, Extremum extremum, Source input, void* output,
                     void* taps) {
  const auto run = [&](auto element) {
    find_extrema(g, extremum, input, static_cast<decltype(element)*>(output), taps);
  };
  with_float_type(dtype, run);
  with_integer_type(dtype, run);
  if (dtype == DType::Bool) run(bool{});
}

void avg_pool_integers(const Geometry& g, DType dtype, Divisor divisor, Source input,
                       void* output) {
  with_integer_type(dtype, [&](auto element) {
    using T = decltype(element);
    for_each_output<T>(g, input, [&](int64_t at, const Box& box, const T* volume) {
      uint64_t sum = 0;  // Wraps, as torch's int64 arithmetic does.
      for_each_element(g, box, volume, input.pixel_pitch, [&](T v, int64_t, int64_t) { sum += v; });
      int64_t count = 1;
      for (const auto& window : box.along) count *= divisor.count(window);
      const int64_t by = divisor.fixed != 0 ? divisor.fixed : std::max<int64_t>(count, 1);
      // Dividing the lowest int64 by -1 would trap.
      static_cast<T*>(output)[at] = by == -1 ? -sum : static_cast<int64_t>(sum) / by;
    });
  });
}

}  // namespace torchpool::cpu
