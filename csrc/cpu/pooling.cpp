// The reductions that can serve each operation and type, quickest first.
#include "cpu/backend.h"
#include "cpu/reduce.h"
#include "cpu/reduction/integer_average.h"
#include "cpu/reduction/max.h"
#include "cpu/reduction/sum.h"

namespace torchpool::cpu {
namespace {

void average(const Problem& problem, DType dtype, const void* sources, void* targets) {
  const Operands operands{{{sources, dtype}}, {{targets, dtype}}};
  switch (dtype) {
      // clang-format off
    case DType::Float32: return reduce_by<Average<float>>(problem, operands);
    case DType::Float64: return reduce_by<Average<double>>(problem, operands);
    case DType::Float16: return reduce_by<Average<Half>>(problem, operands);
    case DType::BFloat16: return reduce_by<PairedAverage, Average<BFloat16>>(problem, operands);
    case DType::UInt8: return reduce_by<ByteAverage, IntegerAverage64>(problem, operands);
    case DType::Int8:
    case DType::Int16: return reduce_by<IntegerAverage32, IntegerAverage64>(problem, operands);
    case DType::Int32: return reduce_by<IntegerAverage64>(problem, operands);
    default: return reduce_by<IntegerAverage128>(problem, operands);
      // clang-format on
  }
}

void max_values(const Problem& problem, const Operands& operands, Extremum extremum) {
  const DType dtype = operands.inputs[0].dtype;
  if (dtype == DType::Float32) return reduce_by<Max<float>>(problem, operands, extremum);
  if (dtype == DType::Float64) return reduce_by<Max<double>>(problem, operands, extremum);
  switch (bytes_of(dtype)) {
      // clang-format off
    case 1: return reduce_by<Max<uint8_t>>(problem, operands, extremum);
    case 2: return reduce_by<Max<int16_t>>(problem, operands, extremum);
    case 4: return reduce_by<Max<int32_t>>(problem, operands, extremum);
    default: return reduce_by<Max<int64_t>>(problem, operands, extremum);
      // clang-format on
  }
}

void max_with_taps(const Problem& problem, const Operands& operands, Extremum extremum) {
  switch (operands.inputs[0].dtype) {
    case DType::Float16:
    case DType::BFloat16:
      return reduce_by<FloatArgmax16, WidenedArgmax32, FloatArgmax64>(problem, operands, extremum);
    case DType::Float32:
      return reduce_by<FloatArgmax32, FloatArgmax64>(problem, operands, extremum);
    case DType::Float64:
      return reduce_by<FloatArgmax64>(problem, operands, extremum);
    case DType::Int32:
      return reduce_by<IntegerArgmax32, IntegerArgmax64>(problem, operands, extremum);
    case DType::Int64:
      return reduce_by<IntegerArgmax64>(problem, operands, extremum);
    default:
      return reduce_by<IntegerArgmax16, IntegerArgmax32, IntegerArgmax64>(problem, operands,
                                                                          extremum);
  }
}

}  // namespace

void CpuKernels::max_pool(const Geometry& g, DType dtype, Extremum extremum, Source input,
                          void* output, void* taps) const {
  const Operands operands{{{input.data, dtype}},
                          {{output, dtype}, {taps, g.index_taps ? DType::Int64 : DType::UInt8}}};
  (taps == nullptr ? max_values : max_with_taps)({g, /*transposed=*/false, input}, operands,
                                                 extremum);
}

void CpuKernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                              void* output) const {
  const Problem problem(g, /*transposed=*/true, {values});
  const Operands operands{{{values, dtype}, {taps, g.index_taps ? DType::Int64 : DType::UInt8}},
                          {{output, dtype}}};
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_same_v<T, BFloat16>) {
      reduce_by<MaxGradient<T, /*kIsPaired=*/true>, MaxGradient<T>>(problem, operands);
    } else {
      reduce_by<MaxGradient<T>>(problem, operands);
    }
  });
}

void CpuKernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input,
                          void* output) const {
  average({g, /*transposed=*/false, input, divisor}, dtype, input.data, output);
}

void CpuKernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                    void* output) const {
  average({g, /*transposed=*/true, values, divisor}, dtype, values.data, output);
}

}  // namespace torchpool::cpu
