#include "cpu/reduction/statistics.h"
#include "cpu/engines.h"

namespace torchpool::cpu {

template void run_engine(const VarMean32&, const Traits&, const Plan&);
template void run_engine(const VarMean64&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
