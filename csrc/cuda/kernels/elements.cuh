// Element types, the types that arithmetic on them is done in, and wide accesses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/dispatch.h"
#include "cuda/plan/traits.h"

#define TORCHPOOL_DEVICE __device__ __forceinline__

namespace torchpool::cuda {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class T>
using Math = std::conditional_t<std::is_class_v<T>, float, T>;

template <class T>
TORCHPOOL_DEVICE Math<T> widen(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(static_cast<uint32_t>(value.bits) << 16);
  } else {
    return value;
  }
}

template <class T, class From>
TORCHPOOL_DEVICE T narrow(From value) {
  if constexpr (std::is_same_v<T, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return static_cast<T>(value);
  }
}

template <class T, int N>
constexpr size_t kPackAlignment = sizeof(T) * N < kWideBytes ? sizeof(T) * N : kWideBytes;

// N adjacent elements that move as one. They are held as whole words, or the compiler would give
// each small element a register of its own.
template <class T, int N>
struct alignas(kPackAlignment<T, N>) Pack {
  using Word = Unsigned<(sizeof(T) * N < 4 || (N == 1 && sizeof(T) == 8) ? sizeof(T) * N : 4)>;
  Word words[sizeof(T) * N / sizeof(Word)];

  TORCHPOOL_DEVICE static Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  TORCHPOOL_DEVICE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  template <class F>
  TORCHPOOL_DEVICE static Pack generate(const F& element) {
    T elements[N];
#pragma unroll
    for (int i = 0; i < N; ++i) elements[i] = element(i);
    Pack pack;
    memcpy(pack.words, elements, sizeof(elements));
    return pack;
  }

  TORCHPOOL_DEVICE T operator[](int i) const {
    T element;
    memcpy(&element, reinterpret_cast<const char*>(words) + i * sizeof(T), sizeof(T));
    return element;
  }
};

// The 16-bit floats, two to a word.
template <class T>
using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;

template <class To, class From>
TORCHPOOL_DEVICE To reinterpret(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// A pack of `value(0)`, `value(1)` and so on. One instruction narrows two 16-bit floats.
template <class T, int N, class F>
TORCHPOOL_DEVICE Pack<T, N> narrow_each(const F& value) {
  if constexpr (std::is_class_v<T> && N > 1) {
    return reinterpret<Pack<T, N>>(Pack<uint32_t, N / 2>::generate([&](int i) {
      if constexpr (std::is_same_v<T, Half>) {
        return reinterpret<uint32_t>(__floats2half2_rn(value(2 * i), value(2 * i + 1)));
      } else {
        return reinterpret<uint32_t>(__floats2bfloat162_rn(value(2 * i), value(2 * i + 1)));
      }
    }));
  } else {
    return Pack<T, N>::generate([&](int i) { return narrow<T>(value(i)); });
  }
}

// Where the N lanes of a vector lie in a tensor: side by side...
template <class Int, int N>
struct Adjacent {
  Int offset;

  template <class T>
  TORCHPOOL_DEVICE Pack<T, N> load(const T* tensor) const {
    return Pack<T, N>::load(tensor + offset);
  }

  template <class T>
  TORCHPOOL_DEVICE void store(T* tensor, const Pack<T, N>& pack) const {
    pack.store(tensor + offset);
  }
};

// ...or `pitch` elements apart.
template <int N>
struct Strided {
  int offset, pitch;

  template <class T>
  TORCHPOOL_DEVICE Pack<T, N> load(const T* tensor) const {
    return Pack<T, N>::generate([&](int i) { return (tensor + offset)[int64_t{pitch} * i]; });
  }

  template <class T>
  TORCHPOOL_DEVICE void store(T* tensor, const Pack<T, N>& pack) const {
#pragma unroll
    for (int i = 0; i < N; ++i) (tensor + offset)[int64_t{pitch} * i] = pack[i];
  }
};

// How many elements lie before the next 16-byte boundary.
template <class T>
__host__ TORCHPOOL_DEVICE int elements_to_boundary(const T* pointer) {
  return (0 - reinterpret_cast<uintptr_t>(pointer)) % kWideBytes / sizeof(T);
}

template <class F>
void with_float_type(DType dtype, const F& f) {
  with_float_type_of<Half, BFloat16>(dtype, f);
}

}  // namespace torchpool::cuda
