#include "cpu/engines/general/prefetch_walk.h"

#include <cmath>

namespace torchpool::cpu {

PrefetchWalk::PrefetchWalk(int64_t first, const int64_t (&lengths)[kAxes + 2],
                           const Pitches& pitches, int element_bytes, double turns)
    : at_(first), run_(lengths[kAxes + 1]), runs_(1) {
  const int64_t line = kLineBytes / element_bytes;
  double repeats = 1;
  for (int d = kAxes; d >= 0; --d) {
    const int64_t length = lengths[d], pitch = d == 0 ? pitches.plane : pitches.axis[d - 1];
    if (length <= 0) return;
    if (length == 1) continue;
    if (pitch_ == 0 && pitch - run_ < line) {
      run_ = length * pitch;
    } else if (pitch_ == 0 || (repeats == 1 && pitch == runs_ * pitch_)) {
      runs_ *= length, pitch_ = pitch_ == 0 ? pitch : pitch_;
    } else if (repeats == 1) {
      repeats = length, jump_ = pitch - runs_ * pitch_;
    }
  }
  // Long bursts would fetch much of the gaps between short runs.
  is_long_ = run_ >= 2 * kLongBurstLines * line;
  burst_ = is_long_ ? kLongBurstLines * line : line;
  const int64_t bursts = ceil_div(run_, burst_);
  step_ = std::ceil(repeats * runs_ * bursts * kBurst / std::max(turns, 1.0));
  end_ = is_one_run() ? INT64_MAX : first + run_, left_ = runs_;
}

void PrefetchWalk::skip(int64_t elements) {
  while (!is_one_run() && elements >= end_ - at_) elements -= end_ - at_, next_run();
  at_ += elements;
}

}  // namespace torchpool::cpu
