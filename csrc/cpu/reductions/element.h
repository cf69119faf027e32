// Lets rare element types share one compiled reduction, at the price of a branch for each access.
#pragma once

#include "cpu/problem.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu {

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>      ? DType::Float32
                           : std::is_same_v<T, double>   ? DType::Float64
                           : std::is_same_v<T, Half>     ? DType::Float16
                           : std::is_same_v<T, BFloat16> ? DType::BFloat16
                           : std::is_same_v<T, uint8_t>  ? DType::UInt8
                           : std::is_same_v<T, uint16_t> ? DType::UInt16
                           : sizeof(T) == 1              ? DType::Int8
                           : sizeof(T) == 2              ? DType::Int16
                           : sizeof(T) == 4              ? DType::Int32
                                                         : DType::Int64;

// An operand of any of these types, the last of which stands for all that are not listed. Those
// after the second are reached through a call, to keep the kernels small. int16 stands for uint16
// too, which lanes of 16 bits get as its bits.
template <class T, class... Others>
struct OneOf {
  using First = T;
  static constexpr int kCount = 1 + sizeof...(Others);

  template <class V, int kInlined = 2, class Loader>
  static INLINE V get(const Loader& loader, Operand operand, int64_t at) {
    if constexpr (kInlined == 0) {
      return call_get<V>(loader, operand, at);
    } else {
      if constexpr (kCount > 1) {
        if (__builtin_expect(!is_first(operand.dtype), false)) {
          return OneOf<Others...>::template get<V, kInlined - 1>(loader, operand, at);
        }
      }
      const V v = loader.template get<V>(static_cast<const T*>(operand.data), at);
      if constexpr (std::is_same_v<T, int16_t> && sizeof(LaneOf<V>) > sizeof(T)) {
        if (operand.dtype == DType::UInt16) return v & 0xffff;
      }
      return v;
    }
  }

  template <int kInlined = 2, class Storer, class V>
  static INLINE void put(const Storer& storer, Operand operand, int64_t at, V v) {
    if constexpr (kInlined == 0) {
      call_put(storer, operand, at, v);
    } else {
      if constexpr (kCount > 1) {
        if (__builtin_expect(!is_first(operand.dtype), false)) {
          return OneOf<Others...>::template put<kInlined - 1>(storer, operand, at, v);
        }
      }
      storer.put(static_cast<T*>(operand.data), at, v);
    }
  }

 private:
  static INLINE bool is_first(DType dtype) {
    return dtype == kDTypeOf<T> || (std::is_same_v<T, int16_t> && dtype == DType::UInt16);
  }

  template <class V, class Loader>
  static NOINLINE V call_get(Loader loader, Operand operand, int64_t at) {
    return get<V, kCount>(loader, operand, at);
  }
  template <class Storer, class V>
  static NOINLINE void call_put(Storer storer, Operand operand, int64_t at, V v) {
    put<kCount>(storer, operand, at, v);
  }
};

using NarrowFloat = OneOf<float, BFloat16, Half>;
using AnyFloat = OneOf<double, float, BFloat16, Half>;
template <class Real>
using FloatsUpTo = std::conditional_t<sizeof(Real) == 8, AnyFloat, NarrowFloat>;
using NarrowInteger = OneOf<int32_t, int16_t, int8_t, uint8_t>;

}  // namespace torchpool::cpu
