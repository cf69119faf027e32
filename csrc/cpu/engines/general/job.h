// Between the general engine, which is compiled once, and the kernels that each reduction has.
#pragma once

#include "cpu/engines/general/prefetch_walk.h"
#include "cpu/engines/general/spans.h"

namespace torchpool::cpu {

// A *line* is one vector of targets. A kernel works on a group of them side by side, which hides
// the latency of merging and shares the cost of its loops.
constexpr int kGroupLines = 4;

struct Offsets {
  int64_t source, target, tap;

  Offsets operator+(const Offsets& other) const {
    return {source + other.source, target + other.target, tap + other.tap};
  }
  Offsets operator*(int64_t n) const { return {source * n, target * n, tap * n}; }
  bool operator==(const Offsets& other) const {
    return source == other.source && target == other.target && tap == other.tap;
  }
};

// `count` groups, each `step` after the last, and all of that `laps` times, `lap_step` apart.
// Typically a lap is one pixel's channels. A group that is short of lines repeats its last.
struct Group {
  Offsets lines[kGroupLines];
  int64_t step, count;
  Offsets lap_step;
  int64_t laps;
};

template <class T>
struct View {
  const T *first = nullptr, *last = nullptr;

  const T* begin() const { return first; }
  const T* end() const { return last; }
};

// Where a kernel reads or writes: the reduction's tensors if `scratch` is null.
struct Place {
  void* scratch;
  int64_t field_pitch;  // In scratch.
  int64_t origin;       // Added to every offset.
};

// Of a kernel's loops. It takes one for each term of a group, and one for its targets.
struct LoopCounts {
  double sources, targets;
};

enum class Finish { None, Divide, Multiply };  // By the divisor, or by its reciprocal.

struct Job {
  Place from, to;
  int64_t source_end;  // Of the tensor.
  int64_t tap = 0;     // Added to every tap.
  Finish finish = Finish::None;
  int64_t divisor = 1;  // If it is 0, each span has its own.

  // Where the groups are repeated or, for the row kernel, where its rows start.
  View<Offsets> origins;

  // For the window and the scan kernel.
  View<Group> groups;
  int width = 0;  // The lanes of each line that are stored.
  // A kernel that writes lines in order may store whole vectors: later lines overwrite the excess.
  bool spills = false;
  PrefetchWalks* walks = nullptr;

  // For the window kernel: the sources of every line, counted from its own.
  View<Term> terms;
  bool is_weighted = false;
  bool shifts_taps = false;   // Otherwise the terms have the whole tap.
  int lane_tap = 0;           // What each lane adds to the tap of the one before.
  bool is_unordered = false;  // As in Pass.
  bool streams = false;

  // For the scan and the row kernel: the axis that they reduce.
  const SpanTable* table = nullptr;
  int64_t source_pitch = 0, target_pitch = 0;
  int64_t row_pitch = 0;          // If rows are evenly spaced, and have adjacent targets.
  const void* weights = nullptr;  // Of each source, as the reduction's Count.
  void* suffixes = nullptr;       // Room for a state for each target of each line of a group.
};

// Whether a kernel reads scratch, or the tensor, or the tensor so near its end that it must check.
enum class Reading { Scratch, Tensor, Bounded };

struct GeneralKernels {
  using Kernel = void (*)(const void* reduction, const Job&);

  Kernel window[3], scan[3];  // By Reading.
  Kernel rows;
  void (*transpose)(const void* from, void* to, int64_t rows, int64_t columns);
};

}  // namespace torchpool::cpu
