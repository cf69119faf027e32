// As much of CUDA as the kernels use, for the host compiler. device.cpp makes it run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#define __host__
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

// Makes the kernels' array a pointer to one, so that it can have a guard on both sides.
#define shared_memory (*emulated_shared_memory)

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

using cudaStream_t = struct Stream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t run_grid(const cudaLaunchConfig_t&, const void* kernel, void (*thread)(const void*),
                     const void* closure);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters must fit 4 KB");
  const auto call = [&] { kernel(arguments...); };
  return run_grid(
      *config, reinterpret_cast<const void*>(kernel),
      [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); }, &call);
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t);

void __syncthreads();
uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int lane_mask);

// Threads take turns only at barriers.
template <class T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

inline void atomicOr(uint32_t* address, uint32_t bits) {
  *address |= bits;
}

inline int __popc(uint32_t bits) {
  return __builtin_popcount(bits);
}

inline int __popcll(uint64_t bits) {
  return __builtin_popcountll(bits);
}

inline int __ffs(uint32_t bits) {
  return __builtin_ffs(bits);
}

inline int min(int a, int b) {
  return a < b ? a : b;
}

inline int max(int a, int b) {
  return a > b ? a : b;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return uint64_t{a} * b >> 32;
}

inline float __uint_as_float(uint32_t bits) {
  return __builtin_bit_cast(float, bits);
}
