// Max and min pooling without taps. Types of one width share kernels, through their Order.
#include "cpu/cpu_kernels.h"
#include "cpu/maxima.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {

void max_pool_values(DType dtype, Extremum extremum, const Operands& operands) {
  const Order order = integer_order(dtype, extremum);
  switch (dtype) {
      // clang-format off
    case DType::Float32: return reduce(Max<float>(float_order<float>(extremum)), operands);
    case DType::Float64: return reduce(Max<double>(float_order<double>(extremum)), operands);
    case DType::Bool: case DType::UInt8: case DType::Int8: return reduce(Max<uint8_t>(order), operands);
    case DType::BFloat16: case DType::Float16: case DType::Int16: return reduce(Max<int16_t>(order), operands);
    case DType::Int32: return reduce(Max<int32_t>(order), operands);
    case DType::Int64: return reduce(Max<int64_t>(order), operands);
      // clang-format on
  }
}

}  // namespace torchpool::cpu
