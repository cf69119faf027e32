#include "cpu/engines.h"
#include "cpu/reduction/sum.h"

namespace torchpool::cpu {

template void run_engine(const MaxGradient<float>&, const Traits&, const Plan&);
template void run_engine(const MaxGradient<double>&, const Traits&, const Plan&);
template void run_engine(const MaxGradient<Half>&, const Traits&, const Plan&);
template void run_engine(const MaxGradient<BFloat16>&, const Traits&, const Plan&);
template void run_engine(const MaxGradient<BFloat16, true>&, const Traits&, const Plan&);

}  // namespace torchpool::cpu
