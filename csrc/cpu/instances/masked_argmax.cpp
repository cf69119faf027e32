#include "cpu/engines.h"
#include "cpu/reduction/max.h"

namespace torchpool::cpu {

template void run_engine(const MaskedArgmax32&, const Traits&, const Plan&);
template void run_engine(const MaskedArgmax64&, const Traits&, const Plan&);
template void run_engine(const MaskedIntegerArgmax&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
