// Launching, and the grid-stride loop of the element-wise kernels.
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/plan/plan.h"
#include "cuda/runtime.h"

namespace torchpool::cuda {

extern __shared__ Pack<char, kWideBytes> shared_memory[];

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared_bytes,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = current_stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Launches a kernel that takes `count` first, and strides over that many items with its grid.
template <int kPerThread = 1, class Int, class... Parameters, class... Arguments>
void launch_over_items(void (*kernel)(Int, Parameters...), int64_t count,
                       const Arguments&... arguments) {
  const int64_t blocks = ceil_div<int64_t>(count, kBlock * kPerThread);
  launch(kernel, std::min(blocks, limits().max_blocks), kBlock, 0, static_cast<Int>(count),
         arguments...);
}

// Calls `f` with a value of the type that offsets need.
template <class F>
void with_offset_type(bool fits_int32, const F& f) {
  fits_int32 ? f(int32_t{}) : f(int64_t{});
}

template <class F>
void with_offset_type(const Geometry& g, const F& f) {
  with_offset_type(offsets_fit(g, g.outer, limits()), f);
}

// Enough for a thread to keep several loads in flight.
constexpr int kElementsPerThread = 4;

// For a kernel that calls for_each_element(count, ...).
template <class Kernel, class... Arguments>
void launch_elementwise(Kernel kernel, const Arguments&... arguments) {
  launch_over_items<kElementsPerThread>(kernel, arguments...);
}

// Calls `use(i, fetch(i))` for every i below `count`. A thread fetches all it needs first, so that
// the loads overlap.
template <class Int, class Fetch, class Use>
TORCHPOOL_DEVICE void for_each_element(Int count, const Fetch& fetch, const Use& use) {
  constexpr int64_t kPerBlock = kBlock * kElementsPerThread;
  for (int64_t first = blockIdx.x * kPerBlock + threadIdx.x; first < count;
       first += gridDim.x * kPerBlock) {
    decltype(fetch(count)) fetched[kElementsPerThread] = {};
#pragma unroll
    for (int k = 0; k < kElementsPerThread; ++k) {
      const Int i = static_cast<Int>(first) + k * kBlock;
      if (i < count) fetched[k] = fetch(i);
    }
#pragma unroll
    for (int k = 0; k < kElementsPerThread; ++k) {
      const Int i = static_cast<Int>(first) + k * kBlock;
      if (i < count) use(i, fetched[k]);
    }
  }
}

}  // namespace torchpool::cuda
