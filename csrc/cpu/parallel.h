// torch's thread pool, without its headers in every kernel.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace torchpool::cpu {

// Less work than this is not worth waking a thread for.
constexpr int64_t kParallelElements = 16 << 10;

int thread_count();

// Calls work(begin, end) on parts of [0, count) that have at least `grain` items.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> work);

}  // namespace torchpool::cpu
