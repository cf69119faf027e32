// How a thread of network_kernel takes a small window, or two that overlap.
#pragma once

#include <optional>

#include "core/kernels.h"

namespace torchpool::cuda {

// A patch has slots for the taps that its windows have in common, and then for those of each alone.
struct PatchShape {
  int common, own;
};
// Any window of up to common + own taps fits. Pairs of 3x3, 5x5 and 3x3x3 leave no slot empty.
constexpr PatchShape kPatchShapes[] = {{6, 3}, {20, 5}, {18, 9}};

struct Patch {
  static constexpr int kMaxTaps = 27, kMaxSlots = 36, kMaxSide = 32;

  int shape = 0;                  // Its place in kPatchShapes.
  int counts[kAxes] = {1, 1, 1};  // Of windows.
  int sides[kAxes] = {};          // In taps.
  // From its start. Those of slots in the padding may wrap.
  uint32_t offsets[kMaxSlots] = {};
  int taps[2][kMaxSlots] = {};                // What each slot is to each window.
  uint64_t before[kAxes][kMaxSide + 1] = {};  // A bit for each slot before this place on an axis.
  uint64_t used = 0;
  uint8_t ranks[kMaxTaps + 1] = {};  // Of the result, by the number of taps present.
};

// Null if the window is too large, or its taps are not bytes.
std::optional<Patch> plan_patch(const Geometry&, Quantile, Footprint);

}  // namespace torchpool::cuda
