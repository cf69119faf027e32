#include "cpu/engines.h"
#include "cpu/reduction/integer_average.h"

namespace torchpool::cpu {

template void run_engine(const ByteAverage&, const Traits&, const Plan&);
template void run_engine(const IntegerAverage32&, const Traits&, const Plan&);
template void run_engine(const IntegerAverage64&, const Traits&, const Plan&);
template void run_engine(const IntegerAverage128&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
