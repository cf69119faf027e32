#include "cpu/engines.h"
#include "cpu/reduction/max.h"

namespace torchpool::cpu {

template void run_engine(const Max<float>&, const Traits&, const Plan&);
template void run_engine(const Max<double>&, const Traits&, const Plan&);
template void run_engine(const Max<int16_t>&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
