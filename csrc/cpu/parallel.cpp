#include "cpu/parallel.h"

#include <ATen/Parallel.h>

namespace torchpool::cpu {

int thread_count() {
  return at::get_num_threads();
}

void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> work) {
  at::parallel_for(0, count, grain, work);
}

}  // namespace torchpool::cpu
