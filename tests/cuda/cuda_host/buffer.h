// A tensor of any type, with no slack after it, whose elements read and write as exact numbers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>

#include "core/kernels.h"

namespace harness {

using torchpool::DType;
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64, "Number must hold any int64");

struct Type {
  const char* name;
  DType dtype;
  int size;
  Number lowest, highest;
  Number epsilon;  // 0 for integers.
  Number (*read)(const void*);
  void (*write)(void*, Number);
};

template <class T>
Number read_as(const void* from) {
  return *static_cast<const T*>(from);
}

template <class T>
void write_as(void* to, Number value) {
  *static_cast<T*>(to) = static_cast<T>(value);
}

template <class T>
Type integer_type(const char* name, DType dtype) {
  using Limits = std::numeric_limits<T>;
  return {name, dtype, sizeof(T), Limits::min(), Limits::max(), 0, read_as<T>, write_as<T>};
}

inline const Type kInt64 = integer_type<int64_t>("int64", DType::Int64);
inline const Type kUInt8 = integer_type<uint8_t>("uint8", DType::UInt8);
inline const Type kTypes[] = {
    {"float32", DType::Float32, 4, -INFINITY, INFINITY, 0x1p-23, read_as<float>, write_as<float>},
    {"float64", DType::Float64, 8, -INFINITY, INFINITY, 0x1p-52, read_as<double>, write_as<double>},
    {"float16", DType::Float16, 2, -INFINITY, INFINITY, 0x1p-10, read_as<_Float16>,
     write_as<_Float16>},
    {"bfloat16", DType::BFloat16, 2, -INFINITY, INFINITY, 0x1p-7,
     [](const void* from) -> Number {
       return __uint_as_float(uint32_t{*static_cast<const uint16_t*>(from)} << 16);
     },
     [](void* to, Number value) { *static_cast<uint16_t*>(to) = __float2bfloat16_rn(value); }},
    {"bool", DType::Bool, 1, 0, 1, 0, read_as<uint8_t>, write_as<uint8_t>},
    kUInt8,
    integer_type<int8_t>("int8", DType::Int8),
    integer_type<uint16_t>("uint16", DType::UInt16),
    integer_type<int16_t>("int16", DType::Int16),
    integer_type<int32_t>("int32", DType::Int32),
    kInt64};

class Buffer {
 public:
  // It starts `offset` elements after a 16-byte boundary, full of garbage.
  Buffer(const Type& type, int64_t count, int offset)
      : type(type), count(count), memory_(new char[(count + offset) * type.size]) {
    data_ = memory_.get() + offset * type.size;
    std::memset(data_, 0x5a, count * type.size);
  }

  template <class T = void>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  Number operator[](int64_t i) const { return type.read(data_ + i * type.size); }
  void set(int64_t i, Number value) { type.write(data_ + i * type.size, value); }

  const Type& type;
  const int64_t count;

 private:
  std::unique_ptr<char[]> memory_;
  char* data_;
};

}  // namespace harness
