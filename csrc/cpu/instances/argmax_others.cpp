#include "cpu/engines.h"
#include "cpu/reduction/max.h"

namespace torchpool::cpu {

template void run_engine(const WidenedArgmax32&, const Traits&, const Plan&);
template void run_engine(const FloatArgmax64&, const Traits&, const Plan&);
template void run_engine(const IntegerArgmax16&, const Traits&, const Plan&);
template void run_engine(const IntegerArgmax32&, const Traits&, const Plan&);
template void run_engine(const IntegerArgmax64&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
