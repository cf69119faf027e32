// Median pooling, with a thread for each window or for a few.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mask.cuh"
#include "cuda/kernels/reductions.cuh"
#include "reductions/median_network.h"

namespace torchpool {
using namespace cuda;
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
    if (taps != nullptr) store_tap(taps, p.w.index_taps, at, tap);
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

// The window of one result, cut to the input.
template <int kCount>
struct PlacedWindow {
  uint32_t real;        // A bit for each tap that is not in the padding.
  int offsets[kCount];  // The other taps point at some element, so that loads need no condition.

  TORCHPOOL_DEVICE PlacedWindow(const Problem<int>& p, const SmallWindow<kCount>& window,
                                int result)
      : real(window.taps) {
    const Place<int> at = p.place(result);
    uint32_t origin = at.source;
    const auto clip = [&](const Dimension<int>& axis, int position, uint32_t starts) {
      const int start = axis.start(position);
      const auto before = [&](int end) {
        return 1u << axis.taps_before(end - start) * axis.tap_pitch;
      };
      real &= (before(axis.input) - before(0)) * starts;
      origin += static_cast<uint32_t>(start) * axis.source_pitch;
    };
    if (!p.d.identity || p.d.input > 1) clip(p.d, at.d, window.starts[0]);
    clip(p.h, at.h, window.starts[1]), clip(p.w, at.w, window.starts[2]);
#pragma unroll
    for (int t = 0; t < kCount; ++t) offsets[t] = real >> t & 1 ? origin + window.offsets[t] : 0;
  }
};

// Takes the median of the present taps, by filling the gaps with the extreme values in turns.
template <int kCount, class T>
class Network {
  using Key = std::conditional_t<std::is_integral_v<T>, int, Math<T>>;
  static constexpr Key kHighest =
      std::is_integral_v<T> ? INT32_MAX : std::numeric_limits<Key>::infinity();

 public:
  TORCHPOOL_DEVICE explicit Network(uint32_t present) : present_(present) {
    uint32_t is_low = ~present;  // Set for every other gap.
#pragma unroll
    for (int shift = 1; shift < kCount; shift *= 2) is_low ^= is_low << shift;
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      kept_[t] = 0 - (present >> t & 1);
      filler_[t] = reinterpret<uint32_t>(is_low >> t & 1 ? -kHighest : kHighest);
    }
  }

  TORCHPOOL_DEVICE void store(const Medians<int, T>& job, int result,
                              const T (&elements)[kCount]) const {
    Key values[kCount], sorted[kCount];
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      const uint32_t bits = reinterpret<uint32_t>(Key{widen(elements[t])});
      sorted[t] = values[t] = reinterpret<Key>((bits & kept_[t]) | (filler_[t] & ~kept_[t]));
    }
    const Key median = median_by_network<NanOrder>(sorted);
    job.store(result, narrow<T>(present_ == 0 ? 0 : median),
              job.taps == nullptr ? kNoIndex : tap_of(median, values));
  }

 private:
  TORCHPOOL_DEVICE int tap_of(Key median, const Key (&values)[kCount]) const {
    int tap = kNoIndex;
    if (-kHighest < median && median < kHighest) {  // Neither NaN nor like a filler.
#pragma unroll
      for (int t = kCount - 1; t >= 0; --t) tap = values[t] == median ? t : tap;
      return tap;
    }
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      const bool is_first = tap == kNoIndex && kept_[t] && values[t] == median;
      if (is_first || values[t] != values[t]) tap = t;
    }
    return tap;
  }

  uint32_t present_, kept_[kCount], filler_[kCount];
};

// Windows at the same place in several volumes share their address arithmetic, and wait for memory
// together. Larger ones would not fit the registers.
template <int kCount>
constexpr int kWindowsPerThread = kCount <= 9 ? 4 : 1;

// The results of a thread are `count` apart, and its windows `source_step`.
template <int kCount, class T>
__global__ void __launch_bounds__(kBlock, 2)
    network_kernel(int count, const Medians<int, T> job, const SmallWindow<kCount> window,
                   int source_step, int results) {
  constexpr int kLanes = kWindowsPerThread<kCount>;
#pragma unroll 1
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += gridDim.x * kBlock) {
    const PlacedWindow<kCount> placed(job.p, window, i);
    const auto for_each_lane = [&](const auto& visit) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const int result = static_cast<int>(i) + lane * count;
        if (lane > 0 && result >= results) break;
        visit(lane, result);
      }
    };
    T elements[kLanes][kCount];
    for_each_lane([&](int lane, int) {
      const T* const input = job.input + lane * source_step;
#pragma unroll
      for (int t = 0; t < kCount; ++t) elements[lane][t] = input[placed.offsets[t]];
    });
    Network<kCount, T> network(placed.real);
    for_each_lane([&](int lane, int result) {
      if (job.mask.exists()) {
        uint32_t present = 0;
#pragma unroll
        for (int t = 0; t < kCount; ++t) {
          present |= job.mask.template load<1>(placed.offsets[t] + lane * source_step) << t;
        }
        network = Network<kCount, T>(placed.real & present);
      }
      network.store(job, result, elements[lane]);
    });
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

template <int kCount, class T>
void launch_networks(const Geometry& g, const Medians<int, T>& job) {
  const int64_t results = result_count(g, /*transposed=*/false);
  const int volumes = ceil_div(
      g.outer, clamped<int64_t>(results / limits().busy_threads, 1, kWindowsPerThread<kCount>));
  launch_over_items(network_kernel<kCount, T>, volumes * job.p.result_size, job,
                    SmallWindow<kCount>(g), volumes * job.p.source_size, static_cast<int>(results));
}

template <class T>
void medians(const Geometry& g, const void* input, Mask mask, void* output, void* taps) {
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    const Medians<Int, T> job{Problem<Int>(g, /*transposed=*/false, /*with_taps=*/true),
                              static_cast<const T*>(input), MaskReader(g, mask),
                              static_cast<T*>(output), taps};
    if constexpr (sizeof(Int) == 4 &&
                  (std::is_same_v<Math<T>, float> || std::is_same_v<T, uint8_t>)) {
      const double size = g.index_taps ? HUGE_VAL : g.kernel_volume();
      if (size <= 9) return launch_networks<9>(g, job);
      if (size <= 27) return launch_networks<27>(g, job);
    }
    launch_over_items(bisection_kernel<Int, T>, result_count(g, /*transposed=*/false), job);
  });
}

}  // namespace

void Kernels::quantile_pool(const Geometry& g, DType dtype, Quantile, torchpool::Footprint,
                            const void* input, Mask mask, void* output, void* taps) const {
  const auto run = [&](auto type) { medians<decltype(type)>(g, input, mask, output, taps); };
  with_float_type(dtype, run);
  with_integer_type(dtype == DType::Bool ? DType::UInt8 : dtype, run);
}

}  // namespace torchpool
