#include "cpu/reduce.h"
#include "cpu/reductions/statistic.h"
#include "reductions/statistics.h"

namespace torchpool {
using namespace cpu;

void Kernels::statistic_pool(const Geometry& g, DType dtype, Formula formula, const void* input,
                             Mask mask, void* first, void* second) const {
  const Problem problem(g, /*transposed=*/false, {input}, {}, mask);
  const DType type = statistic_dtype(dtype);
  const Operands operands = forward_operands(dtype, input, mask, {first, type}, {second, type});
  Statistics::visit(formula.place, [&](auto entry) {
    using Narrow = StatisticReduction<Chosen<decltype(entry), VectorLanes<float>>>;
    using Wide = StatisticReduction<Chosen<decltype(entry), VectorLanes<double>>>;
    dtype == DType::Float64 ? reduce_masked_by<Wide>(problem, {}, operands, formula)
                            : reduce_masked_by<Narrow, Wide>(problem, {}, operands, formula);
  });
}

}  // namespace torchpool
