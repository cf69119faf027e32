// Order statistics of any window, with a thread that reads it from the input as often as it needs.
#pragma once

#include "cuda/kernels/order.cuh"

namespace torchpool::cuda {

template <class Statistic, class Int, class Bits>
struct DirectWindow {
  static constexpr bool kHasTaps = Statistic::kHasTaps;

  const OrderJob<Int>& job;
  Int source;
  Range<Int> d, h, w;
  const uint8_t* footprint;  // From the first real tap on, or null.

  TORCHPOOL_DEVICE DirectWindow(const OrderJob<Int>& job, Place<Int> at, const uint8_t* bytes)
      : job(job), source(at.source), footprint(bytes) {
    const Problem<Int>& p = job.p;
    d = p.d.template range<false>(at.d);
    h = p.h.template range<false>(at.h);
    w = p.w.template range<false>(at.w);
    if (footprint == nullptr) return;
    footprint += in_kernel(p.d.window(at.d).first_tap, p.h.window(at.h).first_tap) +
                 p.w.window(at.w).first_tap;
  }

  TORCHPOOL_DEVICE int64_t in_kernel(int64_t z, Int y) const {
    return (z * job.p.h.kernel + y) * job.p.w.kernel;
  }

  TORCHPOOL_DEVICE Int tap(Int number) const { return number; }

  template <bool kMayHoldNan = true, class F>
  TORCHPOOL_DEVICE void for_each(const F& visit) const {
    const Problem<Int>& p = job.p;
    const Bits* const input = static_cast<const Bits*>(job.input);
#pragma unroll 1
    for (Int z = 0; z < d.count; ++z) {
#pragma unroll 1
      for (Int y = 0; y < h.count; ++y) {
        const Int row = source + (d.first + z * d.step) * p.d.source_pitch +
                        (h.first + y * h.step) * p.h.source_pitch;
        const Int tap = d.tap + z * d.tap_step + h.tap + y * h.tap_step + w.tap;
        const auto offset = [&](Int x) { return row + (w.first + x * w.step) * p.w.source_pitch; };
        const auto take = [&](Int x) {
          visit(job.order.template key<kMayHoldNan>(input[offset(x)]), tap + x * w.tap_step);
        };
        if (footprint == nullptr && !job.mask.exists()) {
#pragma unroll 2
          for (Int x = 0; x < w.count; ++x) take(x);
          continue;
        }
#pragma unroll 1
        for (Int x = 0; x < w.count; ++x) {
          if (footprint != nullptr && !footprint[in_kernel(z, y) + x]) continue;
          if (job.mask.template load<1>(offset(x))) take(x);
        }
      }
    }
  }
};

template <class Statistic, class Int, class Bits>
__global__ void __launch_bounds__(kBlock, 2)
    direct_kernel(Int count, const Statistic statistic, const __grid_constant__ OrderJob<Int> job,
                  const uint8_t* footprint) {
#pragma unroll 1
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count;
       i += int64_t{gridDim.x} * kBlock) {
    const DirectWindow<Statistic, Int, Bits> window(job, job.p.place(i), footprint);
    const Bits key = statistic.of_unsorted(window, job.order, job.template empty_key<Bits>());
    job.store(i, key, window);
  }
}

template <int kSize>
struct Bytes {
  uint8_t bytes[kSize];
};

template <int kSize>
__global__ void upload_kernel(int count, const __grid_constant__ Bytes<kSize> from, uint8_t* to) {
  const int i = blockIdx.x * kBlock + threadIdx.x;
  if (i < count) to[i] = from.bytes[i];
}

// The bytes travel as arguments of launches. A graph keeps those, but of a copy only the address.
inline Workspace upload(const uint8_t* bytes, int64_t size) {
  constexpr int kSize = 4000;
  const Workspace copy = allocate(size);
  for (int64_t first = 0; first < size; first += kSize) {
    Bytes<kSize> part{};
    const int count = std::min<int64_t>(kSize, size - first);
    std::memcpy(part.bytes, bytes + first, count);
    launch(upload_kernel<kSize>, ceil_div(count, kBlock), kBlock, 0, count, part,
           static_cast<uint8_t*>(copy.get()) + first);
  }
  return copy;
}

template <class Bits, class Statistic>
void launch_direct(const Statistic& statistic, const OrderOperands& operands, const Geometry& g,
                   Footprint footprint) {
  const Workspace bytes = footprint.bytes ? upload(footprint.bytes, g.kernel_volume()) : nullptr;
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    launch_over_items(direct_kernel<Statistic, Int, Bits>, result_count(g, /*transposed=*/false),
                      statistic, OrderJob<Int>(operands, g),
                      static_cast<const uint8_t*>(bytes.get()));
  });
}

}  // namespace torchpool::cuda
