// A long window is reduced a chunk of terms at a time, for many lines together, so that memory is
// read in order. The chunks' results are merged as a tree, which keeps a sum accurate.
#include <utility>

#include "cpu/engines/general/engine.h"

namespace torchpool::cpu {
namespace {

constexpr int kFanIn = 8;
constexpr int kMostSlots = 21 * kFanIn;  // Enough for 2^63 chunks.
constexpr int64_t kBatchTurns = 64;      // Of groups. A slot then stays in L1.
constexpr Offsets kNowhere{};

// Some of a class's lines. A *slot* of scratch holds a state for each.
class Batch {
 public:
  Batch(const BoundKernels& bound, const GeneralPlan& plan, const PassShape& shape,
        const WindowClass& windows, const Job& job)
      : bound_(bound), plan_(plan), shape_(shape), windows_(windows), job_(job) {
    job_.origins = {&kNowhere, &kNowhere + 1};
  }

  // Takes as many of one lap's turns as there is room for.
  void take(Group& lap) {
    const int64_t lanes = bound_.traits.lanes;
    // The turns of a slot are a whole group apart, and those of narrow lines are not.
    const int64_t count = std::min(lap.count, windows_.width < lanes ? 1 : kBatchTurns - turns_);
    Group& in = reading_[size_] = lap;
    Group& out = writing_[size_++] = lap;
    in.count = out.count = count;
    for (int l = 0; l < kGroupLines; ++l) {
      in.lines[l].target = out.lines[l].source = (turns_ * kGroupLines + l) * lanes;
      lap.lines[l] = lap.lines[l] + shape_.next_lane() * (lap.step * count);
    }
    turns_ += count, lap.count -= count;
  }

  bool is_full() const { return turns_ == kBatchTurns; }

  void finish(Scratch& scratch) {
    if (turns_ == 0) return;
    const int64_t terms = windows_.term_count();
    const int64_t parts = !plan_.shares_windows
                              ? 1
                              : std::min({terms * slot_size() / (2 * kParallelElements),
                                          terms / (kFanIn * plan_.chunk), int64_t{32}});
    Slots slots;
    if (parts <= 1) {
      slots = reduce({0, terms}, job_.walks, scratch);
    } else {
      slots = {reserve(scratch, parts), parts};
      parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
        Scratch own;
        for (int64_t i = begin; i < end; ++i) {
          const int64_t share = terms / parts;
          PrefetchWalks walks;
          if (job_.walks != nullptr && job_.walks->sources.is_one_run()) {
            (walks.sources = job_.walks->sources).skip_turns(i * share * turns_);
          }
          merge(reduce({i * share, i + 1 < parts ? (i + 1) * share : terms}, &walks, own),
                slot(slots.first, i));
        }
      });
    }
    Job last = job_;
    last.groups = {writing_, writing_ + size_};
    merge(slots, last);
    size_ = turns_ = 0;
  }

 private:
  struct Slots {
    Place first;
    int64_t count;
  };

  int64_t slot_size() const { return turns_ * kGroupLines * bound_.traits.lanes; }
  Place slot(Place first, int64_t i) const { return first.origin += i * slot_size(), first; }

  Place reserve(Scratch& scratch, int64_t slots) const {
    const int64_t pitch = slots * slot_size();
    return {scratch.reserve(pitch * bound_.traits.state_bytes()), pitch, 0};
  }

  // Leaves slots that, merged in order, reduce these terms.
  Slots reduce(Interval<int64_t> range, PrefetchWalks* walks, Scratch& scratch) const {
    const int64_t chunks = ceil_div(range.end - range.begin, plan_.chunk);
    int64_t most = kFanIn;
    for (int64_t left = chunks; left >= kFanIn; left /= kFanIn) most += kFanIn - 1;
    Slots slots{reserve(scratch, std::min(most, chunks)), 0};
    Term terms[kMaxChain];
    Job job = job_;
    job.groups = {reading_, reading_ + size_};
    job.width = bound_.traits.lanes, job.finish = Finish::None;
    job.streams = false, job.walks = walks, job.shifts_taps = true;
    TermCursor cursor(shape_, windows_, range.begin);
    bool was_in_row = false;
    for (int64_t chunk = 1; chunk <= chunks; ++chunk, range.begin += plan_.chunk) {
      int64_t count = std::min<int64_t>(plan_.chunk, range.end - range.begin);
      // Within a row, one chunk's terms are those of the last, further on.
      const bool is_in_row = !job.is_weighted && cursor.left_in_row() >= plan_.chunk;
      if (std::exchange(was_in_row, is_in_row) && is_in_row) {
        const Term first = cursor.skip(count);
        job.from.origin = job_.from.origin + first.offset - terms[0].offset;
        job.tap = job_.tap + first.tap - terms[0].tap;
      } else {
        count = cursor.take(terms, count);
        job.from = job_.from, job.tap = job_.tap;
      }
      job.terms = {terms, terms + count}, job.to = slot(slots.first, slots.count++);
      const int64_t reach = count > 0 ? terms[count - 1].offset : 0;
      bound_.run(bound_.kernels.window, job, windows_.last_source + reach);
      for (int64_t done = chunk; done % kFanIn == 0; done /= kFanIn) {
        slots.count -= kFanIn - 1;
        const Place first = slot(slots.first, slots.count - 1);
        merge({first, kFanIn}, first);
      }
    }
    return slots;
  }

  void merge(Slots slots, Place to) const {
    const int64_t n = bound_.traits.lanes;
    const Group all{{{0, 0, 0}, {n, n, 0}, {2 * n, 2 * n, 0}, {3 * n, 3 * n, 0}},
                    kGroupLines * n,
                    turns_,
                    {},
                    1};
    Job job{{}, to};
    job.origins = job_.origins, job.groups = {&all, &all + 1}, job.width = n;
    merge(slots, job);
  }

  void merge(Slots slots, Job job) const {
    Term terms[kMostSlots];
    for (int i = 0; i < slots.count; ++i) terms[i] = {i * slot_size(), 0, 1};
    job.from = slots.first, job.terms = {terms, terms + slots.count};
    job.shifts_taps = job.is_weighted = false, job.walks = nullptr;
    job.is_unordered = job_.is_unordered;
    bound_.run(bound_.kernels.window, job, 0);
  }

  const BoundKernels& bound_;
  const GeneralPlan& plan_;
  const PassShape& shape_;
  const WindowClass& windows_;
  Job job_;
  // The lines as they go from the sources to a slot, and from a slot to the targets.
  Group reading_[kBatchTurns], writing_[kBatchTurns];
  int64_t size_ = 0, turns_ = 0;
};

}  // namespace

void reduce_long_windows(const BoundKernels& bound, const GeneralPlan& plan, const PassShape& shape,
                         const WindowClass& windows, const Job& job, Scratch& scratch) {
  Batch batch(bound, plan, shape, windows, job);
  for (const Offsets& origin : job.origins) {
    for (const Group& group : job.groups) {
      for (int64_t i = 0; i < group.laps; ++i) {
        Group lap = group;
        lap.laps = 1;
        for (Offsets& line : lap.lines) line = line + origin + group.lap_step * i;
        while (lap.count > 0) {
          batch.take(lap);
          if (batch.is_full()) batch.finish(scratch);
        }
      }
    }
  }
  batch.finish(scratch);
}

}  // namespace torchpool::cpu
