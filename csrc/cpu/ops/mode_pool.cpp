// Mode pooling.
#include "cpu/order/pairs.h"
#include "cpu/order/run.h"
#include "cpu/order/sliding_mode.h"

namespace torchpool {
using namespace cpu;
using namespace cpu::order;

void Kernels::mode_pool(const Geometry& g, DType dtype, Footprint footprint, const void* input,
                        Mask mask, void* output) const {
  order::run({g, /*transposed=*/false, {input}, {}, mask}, {std::nullopt, footprint, dtype},
             forward_operands(dtype, input, mask, {output, dtype}), [](auto key, const Task& task) {
               using K = decltype(key);
               task.plan.method == Method::Pairs ? run_tiles<K, Pairs<K>>(task)
                                                 : run_tiles<K, SlidingMode<K>>(task);
             });
}

}  // namespace torchpool
