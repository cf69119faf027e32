// A record of which kernels have run, so that tests can tell that they reach them all.
#pragma once

#include <atomic>
#include <cstdint>

#include "cpu/plan.h"

namespace torchpool::cpu {

// Kernels beside those of a Method.
enum class Variant { SmallPlanes = 8, SharedWindow, FilledPlanes, Scatter, Scalar };

// In the order of Method, then of Variant.
constexpr const char* kVariantNames[] = {
    "direct", "strided",      "permuted",      "gathered",      "wide",    "doubling", "blocked",
    "scan",   "small planes", "shared window", "filled planes", "scatter", "scalar"};
static_assert(static_cast<int>(Variant::SmallPlanes) == static_cast<int>(Method::Scan) + 1);

inline std::atomic<uint32_t> variants_used{0};

template <class MethodOrVariant>
void note_variant(MethodOrVariant variant) {
  const uint32_t bit = 1u << static_cast<int>(variant);
  // Reading first keeps threads from fighting over the line.
  if (!(variants_used.load(std::memory_order_relaxed) & bit)) variants_used |= bit;
}

}  // namespace torchpool::cpu
