// Median pooling. A median cannot be merged from those of a window's parts, so it is no reduction.
#include "cpu/backend.h"
#include "cpu/median/in_lanes.h"
#include "cpu/median/one_by_one.h"
#include "cpu/with_mask.h"

namespace torchpool::cpu {
namespace {

// More would not stay in the cache while they are staged.
constexpr int kMostStagedTaps = 4096;

template <class T, class Lane = Math<T>>
void medians(const Problem& problem, const Operands& operands) {
  const Geometry& g = problem.geometry;
  const double taps = g.kernel_volume();
  const bool fills_lanes = g.axes[kW].output * g.inner * sizeof(Lane) > kVectorBytes / 4;
  const bool is_staged = taps <= (fills_lanes ? kMostStagedTaps : 9);
  parallel_for(problem.target_count(), 1 + kParallelElements / problem.terms(),
               [&](int64_t begin, int64_t end) {
                 is_staged ? MediansInLanes<T, Lane>(g, operands).run(begin, end)
                           : medians_one_by_one<T>(g, operands, begin, end);
               });
}

void medians_of(DType dtype, const Problem& problem, const Operands& operands) {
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

void CpuKernels::median_pool(const Geometry& g, DType dtype, const void* input, Mask mask,
                             void* output, void* taps) const {
  const DType tap_type = g.index_taps ? DType::Int64 : DType::UInt8;
  with_mask(g, {{{input, dtype}}, {{output, dtype}, {taps, tap_type}}}, mask, {},
            [&](const Problem& problem, const Operands& operands) {
              medians_of(dtype, problem, operands);
            });
}

}  // namespace torchpool::cpu
