// A record of which kernels have run, so that tests can tell that they reach them all.
#pragma once

#include <atomic>
#include <cstdint>

#include "cpu/plan.h"

namespace torchpool::cpu {

// In the order of Method.
constexpr const char* kMethodNames[] = {"strided",  "permuted", "gathered", "wide",
                                        "doubling", "direct",   "blocked",  "scan"};

inline std::atomic<uint32_t> variants_used{0};

inline void note_variant(Method method) {
  variants_used.fetch_or(1u << static_cast<int>(method), std::memory_order_relaxed);
}

}  // namespace torchpool::cpu
