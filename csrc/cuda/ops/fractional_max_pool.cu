// Fractional max pooling and its gradient, with a thread for each window.
// The kernels skip the axes before kFirst.
#undef NDEBUG  // The checks of samples and indices are not for debugging.
#include <cassert>
#include <cmath>

#include "core/fractional.h"
#include "cuda/kernels/divider.cuh"
#include "cuda/kernels/launch.cuh"

namespace torchpool {
using namespace cuda;
namespace {

template <class Int, class Real>
struct PooledAxis {
  FractionalStarts<Int, Real> starts;
  Divider<Int> output;
  Int input, kernel;
  int sample;
};

template <class Int, class Real>
struct Pooling {
  PooledAxis<Int, Real> axes[kAxes];
  Divider<Int> inner;
  Int volume;

  explicit Pooling(const FractionalGeometry& g) : inner(g.inner), volume(g.input_volume()) {
    for (int a = 0; a < kAxes; ++a) {
      const FractionalAxis& axis = g.axes[a];
      axes[a] = {FractionalStarts<Int, Real>(axis), Divider<Int>(axis.output), Int(axis.input),
                 Int(axis.kernel), g.sample_of(a)};
    }
  }
};

template <int kFirst, class Int, class T>
__global__ void __launch_bounds__(kBlock)
    fractional_max_kernel(Int count, const Pooling<Int, Math<T>> p, const T* input,
                          const T* samples, T* output, int64_t* indices) {
  for (int64_t i = blockIdx.x * int64_t{kBlock} + threadIdx.x; i < count;
       i += gridDim.x * int64_t{kBlock}) {
    Int volume = i, window[kAxes], origin = 0;
    for (int a = kW; a >= kFirst; --a) window[a] = p.axes[a].output.peel(volume);
#pragma unroll
    for (int a = kFirst; a < kAxes; ++a) {
      const Math<T> sample = widen(samples[int64_t{volume} * (kAxes - kFirst) + p.axes[a].sample]);
      assert(is_sample(sample) && "fractional_max_pool: _random_samples must be between 0 and 1");
      origin = origin * p.axes[a].input + p.axes[a].starts(window[a], sample);
    }
    const Int channel = p.inner.peel(volume), inner = p.inner.divisor();
    const Int first = volume * p.volume * inner + channel;
    Math<T> best = -INFINITY;
    Int winner = origin;
    // These loops are too short to repay unrolling.
#pragma unroll 1
    for (Int d = 0; d < (kFirst > 0 ? 1 : p.axes[0].kernel); ++d) {
#pragma unroll 1
      for (Int h = 0; h < p.axes[1].kernel; ++h) {
        const Int row = origin + (d * p.axes[1].input + h) * p.axes[2].input;
#pragma unroll 1
        for (Int index = row; index < row + p.axes[2].kernel; ++index) {
          const Math<T> value = widen(input[first + index * inner]);
          if (value > best || value != value) best = value, winner = index;
        }
      }
    }
    output[i] = narrow<T>(best);
    indices[i] = winner;
  }
}

// Whatever the sample, window i starts less than 1 from i steps along the axis, but for rounding.
template <class Int>
struct Reach {
  Divider<Int> input;
  Int output;
  float per_step, before, after;

  Reach() = default;
  explicit Reach(const FractionalAxis& axis) : input(axis.input), output(axis.output) {
    const double rounding = axis.input * 0x1p-20;
    per_step = (axis.output - 1.0) / std::max<int64_t>(axis.input - axis.kernel, 1);
    before = (axis.kernel + rounding) * per_step, after = (1 + rounding) * per_step;
  }

  // The windows that may hold this position.
  TORCHPOOL_DEVICE Interval<Int> windows(Int position) const {
    const float steps = position * per_step;
    return {clamped<Int>(Int(ceilf(steps - before)), 0, output),
            clamped<Int>(Int(steps + after) + 1, 0, output)};
  }
};

template <class Int>
struct Scattering {
  Reach<Int> axes[kAxes];
  Divider<Int> windows;
  Int volume;

  explicit Scattering(const FractionalGeometry& g)
      : windows(g.output_volume()), volume(g.input_volume()) {
    for (int a = 0; a < kAxes; ++a) axes[a] = Reach<Int>(g.axes[a]);
  }
};

// Of the windows that one element has won, the first adds up all their values. So no two threads
// write to one place.
template <int kFirst, class Int, class T>
__global__ void __launch_bounds__(kBlock)
    fractional_scatter_kernel(Int count, const Scattering<Int> s, const T* values,
                              const int64_t* indices, T* output) {
  for (int64_t i = blockIdx.x * int64_t{kBlock} + threadIdx.x; i < count;
       i += gridDim.x * int64_t{kBlock}) {
    const int64_t index = indices[i];
    if (index < 0 || index >= s.volume) continue;
    Int volume = i, rest = index;
    const Int base = Int(i) - s.windows.peel(volume);
    Interval<Int> near[kAxes] = {{0, 1}};
    for (int a = kW; a >= kFirst; --a) near[a] = s.axes[a].windows(s.axes[a].input.peel(rest));
    Math<T> sum = 0;
    bool is_first = true, is_near = false;
    for (Int d = near[0].begin; d < near[0].end; ++d) {
      for (Int h = near[1].begin; h < near[1].end; ++h) {
        const Int row = base + (d * s.axes[1].output + h) * s.axes[2].output;
        for (Int other = row + near[2].begin; other < row + near[2].end; ++other) {
          if (indices[other] != index) continue;
          is_first &= other >= Int(i), is_near |= other == Int(i);
          sum += widen(values[other]);
        }
      }
    }
    assert(is_near && "fractional_max_pool: an index lies outside its own window");
    if (is_first) output[volume * s.volume + Int(index)] = narrow<T>(sum);
  }
}

// Calls `f` with the first axis in use, and values of the types of offsets and of elements.
template <class F>
void with_types(const FractionalGeometry& g, DType dtype, const F& f) {
  with_offset_type(g.volumes() * g.input_volume() <= limits().max_offset, [&](auto offset) {
    with_float_type(dtype, [&](auto type) {
      g.rank == 2 ? f(std::integral_constant<int, 1>{}, offset, type)
                  : f(std::integral_constant<int, 0>{}, offset, type);
    });
  });
}

}  // namespace

void Kernels::fractional_max_pool(const FractionalGeometry& g, DType dtype, const void* input,
                                  const void* samples, void* output, int64_t* indices) const {
  with_types(g, dtype, [&](auto first, auto offset, auto type) {
    using Int = decltype(offset);
    using T = decltype(type);
    launch_over_items(fractional_max_kernel<first, Int, T>, g.volumes() * g.output_volume(),
                      Pooling<Int, Math<T>>(g), static_cast<const T*>(input),
                      static_cast<const T*>(samples), static_cast<T*>(output), indices);
  });
}

void Kernels::fractional_scatter(const FractionalGeometry& g, DType dtype, const void* values,
                                 const int64_t* indices, void* output) const {
  with_types(g, dtype, [&](auto first, auto offset, auto type) {
    using Int = decltype(offset);
    using T = decltype(type);
    check(cudaMemsetAsync(output, 0, g.volumes() * g.input_volume() * sizeof(T), current_stream()));
    launch_over_items(fractional_scatter_kernel<first, Int, T>, g.volumes() * g.output_volume(),
                      Scattering<Int>(g), static_cast<const T*>(values), indices,
                      static_cast<T*>(output));
  });
}

}  // namespace torchpool
