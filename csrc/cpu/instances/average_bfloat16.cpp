#include "cpu/engines.h"
#include "cpu/reduction/sum.h"

namespace torchpool::cpu {

template void run_engine(const Average<BFloat16>&, const Traits&, const Plan&);
template void run_engine(const PairedAverage&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
