// The maximum and its gradient. Each type has a list of reductions, the quickest first.
#include "cpu/reduce.h"
#include "cpu/reductions/max.h"
#include "cpu/reductions/sum.h"

namespace torchpool {
using namespace cpu;
namespace {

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

void masked_max(const Problem& problem, const Operands& operands, Extremum extremum) {
  const DType dtype = operands.inputs[0].dtype;
  if (!is_floating(dtype))
    return reduce_masked_by<IntegerArgmax64>(problem, {}, operands, extremum);
  if (dtype == DType::Float64)
    return reduce_masked_by<FloatArgmax64>(problem, {}, operands, extremum);
  reduce_masked_by<NarrowArgmax32, FloatArgmax64>(problem, {}, operands, extremum);
}

}  // namespace

bool Kernels::reads(const Geometry&, const Source&, bool) const {
  return true;
}

void Kernels::max_pool(const Geometry& g, DType dtype, Extremum extremum, Source input, Mask mask,
                       void* output, void* taps) const {
  const auto run = mask.data != nullptr ? masked_max : taps != nullptr ? max_with_taps : max_values;
  run({g, /*transposed=*/false, input, {}, mask},
      forward_operands(dtype, input.data, mask, {output, dtype}, taps_operand(g, taps)), extremum);
}

void Kernels::scatter_taps(const Geometry& g, DType dtype, const void* values, const void* taps,
                           void* output) const {
  const Problem problem(g, /*transposed=*/true, {values});
  const Operands operands{{{values, dtype}, taps_operand(g, taps)}, {{output, dtype}}};
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_same_v<T, BFloat16>) {
      reduce_by<MaxGradient<T, /*kIsPaired=*/true>, MaxGradient<T>>(problem, operands);
    } else {
      reduce_by<MaxGradient<T>>(problem, operands);
    }
  });
}

}  // namespace torchpool
