// Fractional max pooling, with a window in each lane, and its gradient.
#include <limits>

#include "core/fractional.h"
#include "cpu/runtime.h"
#include "cpu/simd/memory.h"

namespace torchpool {
using namespace cpu;
namespace {

// On the CPU torch places windows in the input's type. So do we, unless that cannot even count the
// axis's elements: there torch repeats some windows and skips others.
template <class T>
struct RoundTo {
  int64_t length = 0;

  Math<T> operator()(Math<T> value) const {
    if constexpr (kIs16BitFloat<T>) {
      constexpr int64_t kLongest = std::is_same_v<T, Half> ? 2048 : 256;
      if (length <= kLongest) return widen<Floats, T>(narrow<T>(splat<Floats>(value)))[0];
    }
    return value;
  }
};

template <class T>
Math<T> read(const T* element) {
  Elements<T, Vec<Math<T>>> lanes{};
  lanes[0] = load_raw<LaneOf<decltype(lanes)>>(element);
  return widen<Vec<Math<T>>, T>(lanes)[0];
}

// Pools the `count` windows of a volume that start at these indices, which fill whole vectors.
template <class T>
NOINLINE void pool_windows(const FractionalGeometry g, const T* volume, const int64_t* origins,
                           int64_t count, T* output, int64_t* indices) {
  using V = Vec<Math<T>>;
  using Raw = Elements<T, V>;
  constexpr int kLanes = kLanesOf<V>;
  const auto [depth, height, width] = g.axes;
  for (int64_t at = 0; at < count; at += kLanes) {
    int64_t offsets[kLanes];
    unroll<kLanes>([&](int lane) INLINED { offsets[lane] = origins[at + lane] * g.inner; });
    V best = splat<V>(-std::numeric_limits<Math<T>>::infinity());
    SignedOf<V> winner{};  // From the origin.
    for (int64_t d = 0; d < depth.kernel; ++d) {
      for (int64_t h = 0; h < height.kernel; ++h) {
        const int64_t row = (d * height.input + h) * width.input;
        for (int64_t tap = row; tap < row + width.kernel; ++tap) {
          const T* const first = volume + tap * g.inner;
          const V value = widen<V, T>(generate<Raw>(
              [&](int lane) INLINED { return load_raw<LaneOf<Raw>>(first + offsets[lane]); }));
          const auto wins = (BitsOf<V>)(value > best) | Isa::either_is_nan(value, value);
          best = Isa::select(wins, value, best);
          winner = Isa::select(wins, splat<SignedOf<V>>(tap), winner);
        }
      }
    }
    const int lanes = std::min<int64_t>(kLanes, count - at);
    store(output + at, best, lanes);
    put_indices(Partial{lanes}, indices, at, winner);
  }
  for (int64_t at = 0; at < count; ++at) indices[at] += origins[at];
}

// A task is a band of one volume's output rows. The channels of a band come one after another, so
// that they find a channels-last input in the cache.
template <class T>
void pool(const FractionalGeometry& g, const T* input, const T* samples, T* output,
          int64_t* indices) {
  constexpr int64_t kBandWindows = 1024, kLeastRows = 8, kLanes = kLanesOf<Floats>;
  const int64_t width = g.axes[2].output, rows = g.axes[0].output * g.axes[1].output;
  const int64_t band = std::min(rows, std::max(kLeastRows, kBandWindows / width));
  const int64_t bands = ceil_div(rows, band);
  using Starts = FractionalStarts<int64_t, Math<T>, RoundTo<T>>;
  Starts starts[kAxes];
  for (int a = 0; a < kAxes; ++a) starts[a] = Starts(g.axes[a], {g.axes[a].input});
  const int64_t taps = g.axes[0].kernel * g.axes[1].kernel * g.axes[2].kernel;
  const int64_t grain = ceil_div(ceil_div(kParallelElements, taps), band * width);
  parallel_for(g.volumes() * bands, grain, [&](int64_t begin, int64_t end) {
    Scratch scratch;
    int64_t* const columns = scratch.reserve<int64_t>((1 + band) * width + kLanes);
    int64_t* const origins = columns + width;
    for (int64_t task = begin; task < end; ++task) {
      if (task % grain == 0) check_interrupt();
      const int64_t channel = task % g.inner, outer = task / g.inner / bands;
      const int64_t volume = outer * g.inner + channel, first_row = task / g.inner % bands * band;
      Math<T> sample[kAxes];
      for (int a = 0; a < kAxes; ++a) sample[a] = read(samples + volume * g.rank + g.sample_of(a));
      for (int64_t w = 0; w < width; ++w) columns[w] = starts[2](w, sample[2]);
      int64_t count = 0;
      for (int64_t row = first_row; row < std::min(rows, first_row + band); ++row) {
        const int64_t d = starts[0](row / g.axes[1].output, sample[0]);
        const int64_t h = starts[1](row % g.axes[1].output, sample[1]);
        const int64_t origin = (d * g.axes[1].input + h) * g.axes[2].input;
        for (int64_t w = 0; w < width; ++w) origins[count++] = origin + columns[w];
      }
      std::fill_n(origins + count, kLanes, 0);
      const int64_t at = (volume * rows + first_row) * width;
      pool_windows(g, input + outer * g.input_volume() * g.inner + channel, origins, count,
                   output + at, indices + at);
    }
  });
}

// A task is a volume, whose values it adds in order.
template <class T>
void scatter(const FractionalGeometry& g, const T* values, const int64_t* indices, T* output) {
  constexpr int kLanes = kLanesOf<Floats>;
  const int64_t count = g.output_volume(), size = g.input_volume();
  parallel_for(g.volumes(), ceil_div(kParallelElements, size), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    for (int64_t volume = begin; volume < end; ++volume) {
      T* const result = output + volume * size;
      Math<T>* const sums = kIs16BitFloat<T> ? scratch.reserve<Math<T>>(size + kLanes)
                                             : reinterpret_cast<Math<T>*>(result);
      std::fill_n(sums, size, 0);
      for (int64_t at = volume * count; at < (volume + 1) * count; ++at) {
        if (0 <= indices[at] && indices[at] < size) sums[indices[at]] += read(values + at);
      }
      if constexpr (kIs16BitFloat<T>) {
        for_each_vector<kLanes>(size, [&](int64_t at, int lanes) INLINED {
          store(result + at, load<Floats>(sums + at), lanes);
        });
      }
    }
  });
}

}  // namespace

void Kernels::fractional_max_pool(const FractionalGeometry& g, DType dtype, const void* input,
                                  const void* samples, void* output, int64_t* indices) const {
  with_float_type(dtype, [&](auto type) {
    using T = decltype(type);
    pool(g, static_cast<const T*>(input), static_cast<const T*>(samples), static_cast<T*>(output),
         indices);
  });
}

void Kernels::fractional_scatter(const FractionalGeometry& g, DType dtype, const void* values,
                                 const int64_t* indices, void* output) const {
  with_float_type(dtype, [&](auto type) {
    using T = decltype(type);
    scatter(g, static_cast<const T*>(values), indices, static_cast<T*>(output));
  });
}

}  // namespace torchpool
