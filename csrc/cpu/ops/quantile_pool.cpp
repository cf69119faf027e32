// Median pooling. A median cannot be merged from those of a window's parts, so it is no reduction.
#include "cpu/median/in_lanes.h"
#include "cpu/median/one_by_one.h"
#include "cpu/select.h"

namespace torchpool {
using namespace cpu;
namespace {

template <class T, class Lane = Math<T>>
void medians(const Problem& problem, const Operands& operands) {
  const Geometry& g = problem.geometry;
  const bool is_staged = selects_medians_in_lanes(problem, kLanesOf<Vec<Lane>>);
  parallel_for(problem.target_count(), 1 + kParallelElements / problem.terms(),
               [&](int64_t begin, int64_t end) {
                 is_staged ? MediansInLanes<T, Lane>(g, operands).run(begin, end)
                           : medians_one_by_one<T>(g, operands, begin, end);
               });
}

void medians_of_any_type(const Problem& problem, const Operands& operands) {
  if (problem.mask.is_shared()) return expand_mask(problem, operands, &medians_of_any_type);
  const DType dtype = operands.inputs[0].dtype;
  with_float_type(dtype, [&](auto element) { medians<decltype(element)>(problem, operands); });
  with_integer_type(dtype == DType::Bool ? DType::UInt8 : dtype, [&](auto element) {
    using T = decltype(element);
    // Lanes count taps too. Signed bytes are too rare for networks of their own.
    if constexpr (std::is_same_v<T, uint8_t>) {
      if (problem.geometry.kernel_volume() <= kMaxByteTaps) return medians<T>(problem, operands);
    }
    medians<T, std::conditional_t<sizeof(T) == 1, int16_t, T>>(problem, operands);
  });
}

}  // namespace

void Kernels::quantile_pool(const Geometry& g, DType dtype, Quantile, Footprint, const void* input,
                            Mask mask, void* output, void* taps) const {
  medians_of_any_type({g, /*transposed=*/false, {input}, {}, mask},
                      forward_operands(dtype, input, mask, {output, dtype}, taps_operand(g, taps)));
}

}  // namespace torchpool
