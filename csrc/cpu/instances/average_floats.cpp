#include "cpu/engines.h"
#include "cpu/reduction/sum.h"

namespace torchpool::cpu {

template void run_engine(const Average<float>&, const Traits&, const Plan&);
template void run_engine(const Average<double>&, const Traits&, const Plan&);
template void run_engine(const Average<Half>&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
