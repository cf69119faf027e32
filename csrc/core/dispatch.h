// From a type known at run time to a call of `f` with a value of that type.
#pragma once

#include <cstddef>
#include <type_traits>

#include "core/kernels.h"

namespace torchpool {

// Each back end has its own 16-bit types.
template <class Half, class BFloat16, class F>
void with_float_type_of(DType dtype, const F& f) {
  if (dtype == DType::Float32) f(float{});
  if (dtype == DType::Float64) f(double{});
  if (dtype == DType::Float16) f(Half{});
  if (dtype == DType::BFloat16) f(BFloat16{});
}

template <class F>
void with_integer_type(DType dtype, const F& f) {
  if (dtype == DType::UInt8) f(uint8_t{});
  if (dtype == DType::Int8) f(int8_t{});
  if (dtype == DType::UInt16) f(uint16_t{});
  if (dtype == DType::Int16) f(int16_t{});
  if (dtype == DType::Int32) f(int32_t{});
  if (dtype == DType::Int64) f(int64_t{});
}

template <size_t kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

template <class F>
void with_bits_type(int element_size, const F& f) {
  if (element_size == 1) f(uint8_t{});
  if (element_size == 2) f(uint16_t{});
  if (element_size == 4) f(uint32_t{});
  if (element_size == 8) f(uint64_t{});
}

}  // namespace torchpool
