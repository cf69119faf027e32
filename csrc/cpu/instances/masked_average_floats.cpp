#include "cpu/engines.h"
#include "cpu/reduction/sum.h"

namespace torchpool::cpu {

template void run_engine(const MaskedAverage32&, const Traits&, const Plan&);
template void run_engine(const MaskedAverage64&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
