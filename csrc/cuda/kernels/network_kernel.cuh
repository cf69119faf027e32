// Quantiles of small windows. A thread sorts in registers, and takes two windows if they overlap:
// it sorts what they have in common once, and then picks each result from two sorted lists.
#pragma once

#include <utility>

#include "cuda/kernels/order.cuh"
#include "cuda/kernels/reductions.cuh"
#include "cuda/plan/patch.h"

namespace torchpool::cuda {

// Batcher's merge exchange (Knuth, algorithm 5.2.2M).
template <int kCount>
struct SortingNetwork {
  int size = 0, low[kCount * kCount] = {}, high[kCount * kCount] = {};

  constexpr SortingNetwork() {
    int half = 1;
    while (2 * half < kCount) half *= 2;
    for (int p = half; p > 0; p /= 2) {
      for (int q = half, r = 0, distance = p; distance > 0; distance = q - p, q /= 2, r = p) {
        for (int i = 0; i + distance < kCount; ++i) {
          if ((i & p) == r) low[size] = i, high[size++] = i + distance;
        }
      }
    }
  }
};

template <int kCount>
constexpr SortingNetwork<kCount> kSortingNetwork;

template <int kLow, int kHigh>
TORCHPOOL_DEVICE void exchange(float* values) {
  const float smaller = min_or_nan(values[kLow], values[kHigh]);
  values[kHigh] = max_or_nan(values[kLow], values[kHigh]), values[kLow] = smaller;
}

template <int kCount, int... I>
TORCHPOOL_DEVICE void apply_network(float* values, std::integer_sequence<int, I...>) {
  (exchange<kSortingNetwork<kCount>.low[I], kSortingNetwork<kCount>.high[I]>(values), ...);
}

// One NaN among the values turns them all into NaNs.
template <int kCount>
TORCHPOOL_DEVICE void sort_into(float (&sorted)[kCount], const float* values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sorted[i] = values[i];
  apply_network<kCount>(sorted, std::make_integer_sequence<int, kSortingNetwork<kCount>.size>{});
}

inline bool fits_float(DType dtype) {
  return dtype != DType::Float64 && dtype != DType::Int32 && dtype != DType::Int64;
}

// Only loads and stores depend on the type, so one kernel serves all that fit a float.
template <class F>
TORCHPOOL_DEVICE void with_type_in_float(DType dtype, const F& f) {
  if (is_floating(dtype)) {
    dtype == DType::Float32 ? f(float{}) : dtype == DType::Float16 ? f(Half{}) : f(BFloat16{});
  } else if (dtype <= DType::Int8) {
    dtype == DType::Int8 ? f(int8_t{}) : f(uint8_t{});
  } else {
    dtype == DType::Int16 ? f(int16_t{}) : f(uint16_t{});
  }
}

// The elements of a thread's patch. Slots without one hold infinity, and so sort last.
template <int kCommon, int kOwn>
struct LoadedPatch {
  static constexpr int kSlots = kCommon + 2 * kOwn;
  using Slots = Unsigned<kSlots <= 32 ? 4 : 8>;

  Slots present;
  float values[kSlots];

  TORCHPOOL_DEVICE LoadedPatch(const OrderJob<int>& job, DType dtype, const Patch& patch,
                               const Boxes::Corner& corner)
      : present(patch.used) {
    uint32_t origin = corner.source;
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      BasicAxis<int> axis = job.p.axis(a);
      axis.kernel = patch.sides[a];
      const int start = axis.start(corner.at.on[a]);
      origin += static_cast<uint32_t>(start) * job.p.axis(a).source_pitch;
      if (start >= 0 && axis.span() <= axis.input - start) continue;
      present &= patch.before[a][axis.taps_before(axis.input - start)] &
                 ~patch.before[a][axis.taps_before(-start)];
    }
    if (job.mask.exists()) {
#pragma unroll 3
      for (int s = 0; s < kSlots; ++s) {
        if (has(s) && !job.mask.load<1, int>(origin + patch.offsets[s])) present ^= Slots{1} << s;
      }
    }
    with_type_in_float(dtype, [&](auto type) {
      const auto* const input = static_cast<const decltype(type)*>(job.input);
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        values[s] = has(s) ? widen(input[origin + patch.offsets[s]]) : INFINITY;
      }
    });
  }

  TORCHPOOL_DEVICE bool has(int slot) const { return present & Slots{1} << slot; }

  TORCHPOOL_DEVICE int count(int window) const {
    constexpr Slots kOwnSlots = ((Slots{1} << kOwn) - 1) << kCommon;
    const Slots slots = present & ~(kOwnSlots << (1 - window) * kOwn);
    return sizeof(Slots) == 4 ? __popc(slots) : __popcll(slots);
  }

  // The first tap that holds this result, or the last NaN.
  TORCHPOOL_DEVICE int tap_of(float result, const Patch& patch, int window) const {
    const auto for_each_slot = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < kCommon + kOwn; ++i) visit(i < kCommon ? i : i + window * kOwn);
    };
    int tap = kNoTap;
    if (result < INFINITY) {
      for_each_slot(
          [&](int s) { tap = values[s] == result ? min(tap, patch.taps[window][s]) : tap; });
      return tap;
    }
    int last_nan = -1;
    for_each_slot([&](int s) {
      if (has(s) && values[s] == result) tap = min(tap, patch.taps[window][s]);
      if (values[s] != values[s]) last_nan = max(last_nan, patch.taps[window][s]);
    });
    return last_nan >= 0 ? last_nan : tap;
  }
};

template <int kCommon, int kOwn>
__global__ void __launch_bounds__(kBlock, 2)
    network_kernel(const __grid_constant__ OrderJob<int> job, DType dtype, const Boxes boxes,
                   const __grid_constant__ Patch patch) {
  const int box = blockIdx.x * kBlock + threadIdx.x;
  if (box >= boxes.count) return;
  const Boxes::Corner corner = boxes.corner(job.p, box);
  int second = 0;  // How far the second result lies from the first, if there is one.
#pragma unroll
  for (int a = 0; a < kAxes; ++a) {
    const Dimension<int>& axis = job.p.axis(a);
    if (corner.at.on[a] >= axis.output) return;
    if (patch.counts[a] > 1 && corner.at.on[a] + axis.cover_step < axis.output) {
      second = axis.cover_step * axis.result_pitch;
    }
  }
  const LoadedPatch<kCommon, kOwn> loaded(job, dtype, patch, corner);

  // Registers cannot be indexed by a rank, so each thread has a column of shared memory.
  float* const column = reinterpret_cast<float*>(shared_memory) + kOwn * kBlock + threadIdx.x;
  float common[kCommon];
  sort_into(common, loaded.values);
#pragma unroll
  for (int i = -kOwn; i < kCommon + kOwn; ++i) {
    column[i * kBlock] = i < 0 ? -INFINITY : i < kCommon ? common[i] : INFINITY;
  }

#pragma unroll
  for (int window = 0; window < 2; ++window) {
    if (window > 0 && second == 0) return;
    float own[kOwn];
    sort_into(own, loaded.values + kCommon + window * kOwn);
    // Of all ways to take rank + 1 values from the starts of both lists, the right one ends lowest.
    const int count = loaded.count(window);
    const float* const last = column + patch.ranks[count] * kBlock;
    float value = *last;
#pragma unroll
    for (int i = 1; i <= kOwn; ++i) {
      value = min_or_nan(value, max_or_nan(last[-i * kBlock], own[i - 1]));
    }
    const int result = corner.result + window * second;
    with_type_in_float(dtype, [&](auto type) {
      using T = decltype(type);
      const T empty = reinterpret<T>(job.order.empty<Unsigned<sizeof(T)>>());
      static_cast<T*>(job.output)[result] = count == 0 ? empty : narrow<T>(value);
    });
    if (job.taps != nullptr) {
      static_cast<uint8_t*>(job.taps)[result] = loaded.tap_of(value, patch, window);
    }
  }
}

template <int kShape = 0>
void launch_networks(const OrderJob<int>& job, DType dtype, const Geometry& g, const Patch& patch) {
  if constexpr (kShape + 1 < std::size(kPatchShapes)) {
    if (patch.shape > kShape) return launch_networks<kShape + 1>(job, dtype, g, patch);
  }
  constexpr int kCommon = kPatchShapes[kShape].common, kOwn = kPatchShapes[kShape].own;
  const Boxes boxes(g, patch.counts);
  launch(network_kernel<kCommon, kOwn>, ceil_div(boxes.count, kBlock), kBlock,
         (kCommon + 2 * kOwn) * kBlock * sizeof(float), job, dtype, boxes, patch);
}

}  // namespace torchpool::cuda
