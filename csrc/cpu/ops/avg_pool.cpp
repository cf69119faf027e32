// The average and its gradient. Each type has a list of reductions, the quickest first.
#include "cpu/reduce.h"
#include "cpu/reductions/integer_average.h"
#include "cpu/reductions/sum.h"

namespace torchpool {
using namespace cpu;
namespace {

void average(const Problem& problem, const Operands& operands) {
  switch (operands.inputs[0].dtype) {
      // clang-format off
    case DType::Float32: return reduce_by<Average<float>>(problem, operands);
    case DType::Float64: return reduce_by<Average<double>>(problem, operands);
    case DType::Float16: return reduce_by<Average<Half>>(problem, operands);
    case DType::BFloat16: return reduce_by<PairedAverage, Average<BFloat16>>(problem, operands);
    case DType::UInt8: return reduce_by<ByteAverage, IntegerAverage64>(problem, operands);
    case DType::Int8:
    case DType::UInt16:
    case DType::Int16: return reduce_by<IntegerAverage32, IntegerAverage64>(problem, operands);
    case DType::Int32: return reduce_by<IntegerAverage64>(problem, operands);
    default: return reduce_by<IntegerAverage128>(problem, operands);
      // clang-format on
  }
}

void masked_average(const Problem& problem, Divisor divisor, const Operands& operands) {
  using Narrow = Average<float, NarrowFloat>;
  using Wide = Average<double, AnyFloat>;
  const DType dtype = operands.inputs[0].dtype;
  if (dtype == DType::Int64) return reduce_masked_by<IntegerAverage128>(problem, divisor, operands);
  if (!is_floating(dtype)) return reduce_masked_by<IntegerAverage64>(problem, divisor, operands);
  if (dtype == DType::Float64) return reduce_masked_by<Wide>(problem, divisor, operands);
  reduce_masked_by<Narrow, Wide>(problem, divisor, operands);
}

}  // namespace

void Kernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input, Mask mask,
                       void* output) const {
  const Problem problem(g, /*transposed=*/false, input, divisor, mask);
  const Operands operands = forward_operands(dtype, input.data, mask, {output, dtype});
  mask.data == nullptr ? average(problem, operands) : masked_average(problem, divisor, operands);
}

void Kernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                 void* output) const {
  average({g, /*transposed=*/true, values, divisor}, {{{values.data, dtype}}, {{output, dtype}}});
}

void Kernels::weighted_pool(const Geometry& g, DType dtype, const Weights& weights, bool transposed,
                            const void* source, void* output) const {
  average({g, transposed, {source}, Divisor{1}, {}, &weights},
          {{{source, dtype}}, {{output, dtype}}});
}

}  // namespace torchpool
