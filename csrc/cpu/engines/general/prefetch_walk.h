// Asks for a box of a tensor in address order, a little at each turn of a kernel's loop. Memory is
// fastest in that order, which is not the order in which kernels read.
#pragma once

#include "cpu/problem.h"

namespace torchpool::cpu {

class PrefetchWalk {
 public:
  PrefetchWalk() = default;

  // The box starts at offset `first`, and has `lengths` planes, slabs, rows, pixels and channels.
  // The walk covers it in `turns` turns, and then goes on as if the box did.
  PrefetchWalk(int64_t first, const int64_t (&lengths)[kAxes + 2], const Pitches& pitches,
               int element_bytes, double turns);

  bool is_one_run() const { return pitch_ == 0; }
  void skip(int64_t elements);
  void skip_turns(int64_t turns) { skip(turns * step_ / kBurst * burst_); }

  // Calls fetch(offset, is_long) for each burst that these turns make due. A long one is
  // kLongBurstLines, and a short one a single line.
  static constexpr int kLongBurstLines = 4;
  template <class Fetch>
  __attribute__((always_inline)) void turn(int turns, const Fetch& fetch) {
    for (due_ += turns * step_; __builtin_expect(due_ > 0, false); due_ -= kBurst) {
      fetch(at_, is_long_);
      if (__builtin_expect((at_ += burst_) >= end_, false)) next_run();
    }
  }

 private:
  __attribute__((always_inline)) void next_run() {
    end_ += pitch_;
    if (--left_ == 0) left_ = runs_, end_ += jump_;
    at_ = end_ - run_;
  }

  static constexpr int64_t kBurst = 1 << 16;
  int64_t at_ = 0, end_ = 0, burst_ = 0;
  bool is_long_ = true;
  int64_t step_ = 0, due_ = 0;  // In fractions of a burst.
  // After each `runs_` runs that are `pitch_` apart, the next is `jump_` further.
  int64_t run_ = 0, pitch_ = 0, runs_ = 0, left_ = 0, jump_ = 0;
};

struct PrefetchWalks {
  PrefetchWalk sources, targets;
};

}  // namespace torchpool::cpu
