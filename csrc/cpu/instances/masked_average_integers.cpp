#include "cpu/engines.h"
#include "cpu/reduction/integer_average.h"

namespace torchpool::cpu {

template void run_engine(const MaskedIntegerAverage64&, const Traits&, const Plan&);
template void run_engine(const MaskedIntegerAverage128&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
