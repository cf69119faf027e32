// Element types, and the types that arithmetic on them is done in.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#include "dispatch.h"

namespace torchpool::cpu {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using c10::BFloat16;
using c10::Half;

template <class T>
constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
using Math = std::conditional_t<kIs16BitFloat<T>, float, T>;

template <size_t kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// What no element is below: the result of a max over nothing.
template <class T>
constexpr T lowest() {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::has_infinity) return -Limits::infinity();
  return Limits::lowest();
}

constexpr bool is_floating(DType dtype) {
  return dtype <= DType::BFloat16;
}

template <class F>
void with_float_type(DType dtype, const F& f) {
  with_float_type_of<Half, BFloat16>(dtype, f);
}

}  // namespace torchpool::cpu
