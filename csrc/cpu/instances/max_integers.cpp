#include "cpu/engines.h"
#include "cpu/reduction/max.h"

namespace torchpool::cpu {

template void run_engine(const Max<uint8_t>&, const Traits&, const Plan&);
template void run_engine(const Max<int32_t>&, const Traits&, const Plan&);
template void run_engine(const Max<int64_t>&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
