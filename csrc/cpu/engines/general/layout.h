// Lays one pass out on one tile, as the lists that its kernel goes through. The same lists serve
// every tile that is alike.
#pragma once

#include "cpu/engines/general/job.h"

namespace torchpool::cpu {

struct PassShape {
  int64_t planes, channels;
  int64_t length[kAxes];  // In targets.
  Pitches source, target;
  const SpanTable* tables;  // One for each axis.
  bool reduces[kAxes], index_taps;
  bool divides;      // Each target by a count of its own.
  bool is_weighted;  // Each source by a count of its own, or else by `weights`.
  const Weights* weights;
  double scale;  // Of every term.

  // From one lane of a line to the next. Along W, a lone channel's index taps rise with the lanes.
  Offsets next_lane() const { return {1, 1, index_taps && reduces[kW] && channels == 1}; }
};

// Lines whose windows are the same but for their place.
struct WindowClass {
  int64_t count[kAxes], first[kAxes], tap[kAxes];  // The spans of one of them.
  int64_t divisor;
  int width;            // Of its lines.
  bool spills;          // As in Job.
  int64_t last_source;  // The highest offset of a line.
  Interval<size_t> origins, groups, terms;

  int64_t term_count() const { return count[0] * count[1] * count[2]; }
};

// Goes through the terms of a class in row-major order.
class TermCursor {
 public:
  TermCursor(const PassShape& shape, const WindowClass& windows, int64_t first_term);

  // Leaves out those of weight 0, and returns how many are left.
  int64_t take(Term* terms, int64_t count);
  // Returns only the first of `count` terms, which must lie in one row, and without that axis's
  // weight.
  Term skip(int64_t count);
  int64_t left_in_row() const { return windows_.count[inner_] - at_[inner_]; }

 private:
  double weight(int a, int64_t i) const;

  const PassShape& shape_;
  const WindowClass& windows_;
  int inner_ = kW;  // Rows run along the last axis that has several terms.
  int64_t at_[kAxes] = {};
};

class Layout {
 public:
  explicit Layout(const Traits& traits) : traits_(traits) {}

  // Sorts the lines into classes, and lists the terms of those that have at most `most_terms`.
  void list_classes(const PassShape& shape, int64_t most_terms, bool may_spill);
  void list_rows(const PassShape& shape);

  std::vector<WindowClass> classes;
  std::vector<Group> groups;
  std::vector<Term> terms;
  std::vector<Offsets> origins;
  LoopCounts turns = {};  // Of all classes.
  int64_t row_pitch = 0;  // As in Job.

 private:
  // `length` adjacent elements, or along one axis positions.
  struct Run {
    Offsets at;
    int64_t length;
    int next = -1;  // Along an axis, the next of the same kind.
  };
  // The targets along one axis whose spans are alike.
  struct Kind {
    Span span;
    int first, last;
  };

  static void add_run(std::vector<Run>& runs, Offsets at, int64_t length);
  void list_kinds(const PassShape& shape, int a);
  void list_runs(const PassShape& shape, const Kind* const (&kinds)[kAxes], WindowClass& windows);
  void set_spilling_apart();
  void add_class(const PassShape& shape, WindowClass windows, const std::vector<Run>& runs,
                 int64_t most_terms);
  void list_groups(WindowClass& windows, const std::vector<Run>& runs, Offsets adjacent);
  void list_terms(const PassShape& shape, WindowClass& windows);

  const Traits& traits_;
  std::vector<Kind> kinds_[kAxes];
  std::vector<Run> members_[kAxes], runs_, unit_, spilling_;
};

}  // namespace torchpool::cpu
