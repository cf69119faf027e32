// Quantile pooling. A quantile cannot be merged from those of a window's parts, so it is no
// reduction.
#include "cpu/order/chords.h"
#include "cpu/order/histograms.h"
#include "cpu/order/run.h"
#include "cpu/order/run_network.h"
#include "cpu/order/sliding_quantile.h"
#include "cpu/order/squares.h"

namespace torchpool {
using namespace cpu;
using namespace cpu::order;
namespace {

template <class K>
void run_quantiles(const Task& task) {
  const Method method = task.plan.method;
  if (method == Method::Networks) run_tiles<K, Networks<K>>(task);
  if (method == Method::Chords) run_tiles<K, Chords<K>>(task);
  if (method == Method::Ordinals) run_tiles<K, SlidingQuantile<K>>(task);
  if constexpr (sizeof(K) == 1) {
    if (method == Method::Histograms) {
      task.problem.geometry.kernel_volume() <= kMostShortCount
          ? run_tiles<K, Histograms<int16_t>>(task)
          : run_tiles<K, Histograms<int32_t>>(task);
    }
  }
  if constexpr (Isa::kIsTuned) {
    if (method != Method::Squares) return;
    const bool is_3x3 = task.plan.tiling->window.kernel[kRowAxis] == 3;
    is_3x3 ? run_tiles<K, Squares<K, 3>>(task) : run_tiles<K, Squares<K, 5>>(task);
  }
}

}  // namespace

void Kernels::quantile_pool(const Geometry& g, DType dtype, Quantile quantile, Footprint footprint,
                            const void* input, Mask mask, void* output, void* taps) const {
  order::run({g, /*transposed=*/false, {input}, {}, mask},
             {quantile, footprint, dtype, taps != nullptr},
             forward_operands(dtype, input, mask, {output, dtype}, taps_operand(g, taps)),
             [](auto key, const Task& task) { run_quantiles<decltype(key)>(task); });
}

}  // namespace torchpool
