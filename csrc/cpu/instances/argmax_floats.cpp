#include "cpu/engines.h"
#include "cpu/reduction/max.h"

namespace torchpool::cpu {

template void run_engine(const FloatArgmax16&, const Traits&, const Plan&);
template void run_engine(const FloatArgmax32&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
