// Median pooling, with a thread for each window.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/mask.cuh"
#include "cuda/plan.h"
#include "cuda/reductions.cuh"
#include "median_network.h"

namespace torchpool::cuda {
namespace {

template <class Int, class T>
struct Medians {
  Problem<Int> p;
  const T* input;
  MaskReader mask;
  T* output;
  void* taps;

  TORCHPOOL_DEVICE void store(Int at, T value, Int tap) const {
    output[at] = value;
    if (taps == nullptr) return;
    if (p.w.index_taps) {
      static_cast<int64_t*>(taps)[at] = tap;
    } else {
      static_cast<uint8_t*>(taps)[at] = tap;
    }
  }
};

struct NanOrder {
  template <class V>
  TORCHPOOL_DEVICE static V smaller(V a, V b) {
    return min_or_nan(a, b);
  }
  template <class V>
  TORCHPOOL_DEVICE static V larger(V a, V b) {
    return max_or_nan(a, b);
  }
};

// A window of up to kCount taps, each of which is a bit of a word.
template <int kCount>
struct SmallWindow {
  uint32_t offsets[kCount] = {};  // From its start. Those of taps in the padding may wrap.
  uint32_t taps = 0;
  uint32_t starts[kAxes] = {};  // A bit for each tap at which a run along the axis starts.

  explicit SmallWindow(const Geometry& g) {
    const auto& [d, h, w] = g.axes;
    for (int64_t tap = 0; tap < g.kernel_volume(); ++tap) {
      const uint32_t x = tap % w.kernel, y = tap / w.kernel % h.kernel,
                     z = tap / w.kernel / h.kernel;
      const uint32_t row = z * d.dilation * h.input + y * h.dilation;
      offsets[tap] = (row * w.input + x * w.dilation) * g.inner;
      taps |= 1 << tap, starts[2] |= (x == 0) << tap, starts[1] |= (x + y == 0) << tap;
    }
    starts[0] = 1;
  }
};

template <int kCount, class T>
__global__ void __launch_bounds__(kBlock)
    network_kernel(int count, const Medians<int, T> job, const SmallWindow<kCount> window) {
  using Key = std::conditional_t<std::is_integral_v<T>, int, Math<T>>;
  constexpr Key kHighest = std::is_integral_v<T> ? INT32_MAX : std::numeric_limits<Key>::infinity();
#pragma unroll 1
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += gridDim.x * kBlock) {
    const Place<int> at = job.p.place(i);
    uint32_t present = window.taps, origin = at.source;
    const auto clip = [&](const Dimension<int>& axis, int position, uint32_t starts) {
      const int start = axis.start(position);
      const auto before = [&](int end) {
        return 1u << axis.taps_before(end - start) * axis.tap_pitch;
      };
      present &= (before(axis.input) - before(0)) * starts;
      origin += static_cast<uint32_t>(start) * axis.source_pitch;
    };
    if (!job.p.d.identity || job.p.d.input > 1) clip(job.p.d, at.d, window.starts[0]);
    clip(job.p.h, at.h, window.starts[1]), clip(job.p.w, at.w, window.starts[2]);
    const auto offset = [&](int t) { return static_cast<int>(origin + window.offsets[t]); };
    if (job.mask.exists()) {
#pragma unroll
      for (int t = 0; t < kCount; ++t) {
        if (present >> t & 1 && !(job.mask.template load<1>(offset(t)) & 1)) present ^= 1 << t;
      }
    }
    uint32_t is_low = ~present;  // Set for every other gap.
#pragma unroll
    for (int shift = 1; shift < kCount; shift *= 2) is_low ^= is_low << shift;
    Key values[kCount], sorted[kCount];
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      sorted[t] = values[t] = present >> t & 1  ? widen(job.input[offset(t)])
                              : is_low >> t & 1 ? -kHighest
                                                : kHighest;
    }
    const Key median = median_by_network<NanOrder>(sorted);
    int tap = kNoIndex;
    if (job.taps != nullptr) {
#pragma unroll
      for (int t = kCount - 1; t >= 0; --t) tap = values[t] == median && present >> t & 1 ? t : tap;
      if (median != median) {
#pragma unroll
        for (int t = 0; t < kCount; ++t) tap = values[t] != values[t] ? t : tap;
      }
    }
    job.store(i, narrow<T>(present == 0 ? 0 : median), tap);
  }
}

// Unsigned integers in the order of the elements, with one for both zeros.
template <class T>
TORCHPOOL_DEVICE auto ordered_key(T element) {
  using Key = Unsigned<sizeof(T) == 8 ? 8 : 4>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(element) ^ kSign;
  } else {
    const Key bits = reinterpret<Key>(widen(element));
    return bits & kSign ? 0 - bits : bits | kSign;
  }
}

// For any window. Halves the range that holds the median, and shrinks it to the elements in it.
template <class Int, class T>
__global__ void __launch_bounds__(kBlock, 2)
    bisection_kernel(Int count, const Medians<Int, T> job) {
  using Key = decltype(ordered_key(T{}));
  const Problem<Int>& p = job.p;
#pragma unroll 1
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count;
       i += int64_t{gridDim.x} * kBlock) {
    const Place<Int> at = p.place(i);
    const Range<Int> d = p.d.template range<false>(at.d), h = p.h.template range<false>(at.h),
                     w = p.w.template range<false>(at.w);
    const auto for_each_present = [&](const auto& visit) {
#pragma unroll 1
      for (Int z = 0; z < d.count; ++z) {
#pragma unroll 1
        for (Int y = 0; y < h.count; ++y) {
          const Int row = at.source + (d.first + z * d.step) * p.d.source_pitch +
                          (h.first + y * h.step) * p.h.source_pitch;
          const Int tap = d.tap + z * d.tap_step + h.tap + y * h.tap_step + w.tap;
#pragma unroll 2
          for (Int x = 0; x < w.count; ++x) {
            const Int offset = row + (w.first + x * w.step) * p.w.source_pitch;
            if (job.mask.template load<1>(offset) & 1)
              visit(job.input[offset], tap + x * w.tap_step);
          }
        }
      }
    };
    T median{};
    Int present = 0, winner = kNoIndex;
    Key low = ~Key{0}, high = 0;
    for_each_present([&](T element, Int tap) {
      const Key key = ordered_key(element);
      ++present, low = key < low ? key : low, high = key > high ? key : high;
      if (widen(element) != widen(element)) median = element, winner = tap;
    });
    while (winner == kNoIndex && low < high) {
      const Key middle = low + (high - low) / 2;
      Key below = low, above = high;
      Int lower = 0;
      for_each_present([&](T element, Int) {
        const Key key = ordered_key(element);
        lower += key <= middle;
        below = key <= middle && key > below ? key : below;
        above = key > middle && key < above ? key : above;
      });
      2 * lower >= present ? high = below : low = above;
    }
    for_each_present([&](T element, Int tap) {
      if (winner == kNoIndex && ordered_key(element) == low) median = element, winner = tap;
    });
    job.store(i, median, winner);
  }
}

template <class T>
void medians(const Geometry& g, const void* input, Mask mask, void* output, void* taps,
             const Limits& limits) {
  const int64_t count = result_count(g, /*transposed=*/false);
  const int64_t blocks = std::min(ceil_div<int64_t>(count, kBlock), limits.max_blocks);
  with_offset_type(offsets_fit(g, g.outer, limits), [&](auto offset) {
    using Int = decltype(offset);
    const Medians<Int, T> job{Problem<Int>(g, /*transposed=*/false, /*with_taps=*/true),
                              static_cast<const T*>(input), MaskReader(g, mask),
                              static_cast<T*>(output), taps};
    const auto run = [&](auto kernel, const auto&... window) {
      launch(kernel, blocks, kBlock, 0, static_cast<Int>(count), job, window...);
    };
    if constexpr (sizeof(Int) == 4 &&
                  (std::is_same_v<Math<T>, float> || std::is_same_v<T, uint8_t>)) {
      const double size = g.index_taps ? HUGE_VAL : g.kernel_volume();
      if (size <= 9) return run(network_kernel<9, T>, SmallWindow<9>(g));
      if (size <= 27) return run(network_kernel<27, T>, SmallWindow<27>(g));
    }
    run(bisection_kernel<Int, T>);
  });
}

}  // namespace

void CudaKernels::median_pool(const Geometry& g, DType dtype, const void* input, Mask mask,
                              void* output, void* taps) const {
  const auto run = [&](auto type) {
    medians<decltype(type)>(g, input, mask, output, taps, limits_);
  };
  with_float_type(dtype, run);
  with_integer_type(dtype == DType::Bool ? DType::UInt8 : dtype, run);
}

}  // namespace torchpool::cuda
