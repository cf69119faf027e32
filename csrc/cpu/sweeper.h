// Covers a pass of short windows with sweeps.
#pragma once

#include <numeric>

#include "cpu/sweep.h"

namespace torchpool::cpu {

template <class R>
class Sweeper {
 public:
  void lay_out(const Pass& pass, Method method, bool is_planar) {
    method_ = method;
    is_planar_ = is_planar;
    across_.clear();
    down_.clear();
    const int64_t period = period_of(pass, 2);
    if (!is_planar) {
      append_segments(across_, 0, pass.length[2], period, [&](int64_t i, int64_t j) {
        return unless_compared(pass.shift_between_pixels(i, j));
      });
      return;
    }
    list_columns(pass, method, columns_);
    append_segments(
        across_, 0, columns_.size(), period / std::gcd<int64_t>(period, R::kLanes),
        [&](int64_t i, int64_t j) { return unless_compared(columns_[i].shift_to(columns_[j])); });
    // The columns take turns on a block of rows, or of small planes, while it is in L1.
    const int64_t rows = pass.rows.size(), row_period = period_of(pass, 1);
    const int64_t row_size = std::max(pass.length[2], pass.table[2] ? pass.table[2]->extent() : 1);
    const int64_t block = std::max<int64_t>(kBlockElements / row_size / row_period, 2) * row_period;
    for (int64_t begin = 0; begin < rows; begin += block) {
      append_segments(
          down_, begin, std::min(begin + block, rows), row_period,
          [&](int64_t i, int64_t j) { return unless_compared(pass.shift_between_rows(i, j)); });
    }
    planes_per_block_ =
        std::max<int64_t>(kBlockElements / (row_size * std::max<int64_t>(rows, 1)), 1);
  }

  template <class Reader>
  void run(const Pass& pass, const Reader& reader, const Writer<R>& writer) const {
    is_planar_ ? run_planar(pass, reader, writer) : run_interleaved(pass, reader, writer);
  }

 private:
  static constexpr int64_t kBlockElements = 2048;

  // Transposed, the pattern of windows repeats with the stride.
  static int64_t period_of(const Pass& pass, int a) {
    return pass.table[a] && pass.table[a]->mapping().transposed
               ? pass.table[a]->mapping().axis.stride
               : 1;
  }

  // A sweep adds its shifts to the taps that it writes, but not to those that it compares.
  static std::optional<Shift> unless_compared(std::optional<Shift> shift) {
    if (shift && !R::kKeepsTaps && std::exchange(shift->tap, 0) != 0 && R::kReadsTaps) return {};
    return shift;
  }

  template <class Reader>
  void run_planar(const Pass& pass, const Reader& reader, const Writer<R>& writer) const {
    const Term step = pass.step(2);
    const int stride =
        method_ == Method::Strided ? pass.table[2]->mapping().stride() : method_ == Method::Direct;
    Sweep<R> s{&pass};
    s.step = step;
    s.lanes = std::min<int64_t>(pass.length[2], R::kLanes);
    for (int64_t plane = 0; plane < pass.planes; plane += planes_per_block_) {
      s.loops[0] = {std::min(planes_per_block_, pass.planes - plane),
                    {pass.source.plane, pass.target.plane}};
      for (const Segment& down : down_) {
        const Row& row = pass.rows[down.first];
        s.rows = row.terms, s.row_count = row.count, s.divisor = row.divisor;
        s.loops[1] = down.loop;
        for (const Segment& across : across_) {
          const Column<R>& column = *(s.column = &columns_[across.first]);
          s.source = plane * pass.source.plane + column.first;
          s.target = plane * pass.target.plane + row.target + column.x;
          s.loops[2] = across.loop;
          if (method_ == Method::Gathered) {
            gather(s, reader, writer);
          } else {
            launch(pick_sweep<R, Reader>(stride, step.offset > 1 ? 0 : column.steps, row.count,
                                         column.needs_masks),
                   s, reader, writer);
          }
        }
      }
    }
  }

  template <class Reader>
  void run_interleaved(const Pass& pass, const Reader& reader, const Writer<R>& writer) const {
    const Column<R> column;
    const Term step = pass.step(2);
    Term pixels[kMaxDirectTerms];
    Sweep<R> s{&pass, &column, pixels};
    for (int64_t plane = 0; plane < pass.planes; ++plane) {
      for (const Row& row : pass.rows) {
        for (const Segment& across : across_) {
          const Span span = pass.span(2, across.first);
          s.row_count = 0;
          for (int r = 0; r < row.count; ++r) {
            for (int64_t j = 0; j < span.count; ++j) {
              pixels[s.row_count++] = {row.terms[r].offset + j * step.offset,
                                       row.terms[r].tap + span.tap + j * step.tap};
            }
          }
          s.source = plane * pass.source.plane + span.first * pass.source.axis[2];
          s.target = plane * pass.target.plane + row.target + across.first * pass.target.axis[2];
          s.divisor = row.divisor * pass.divisor(2, across.first);
          s.loops[1] = across.loop;
          // At stride 1, adjacent pixels make one run.
          int64_t run = pass.channels;
          if (!(across.loop.shift != Shift{run, run, 0})) run *= std::exchange(s.loops[1].count, 1);
          s.lanes = std::min<int64_t>(run, R::kLanes);
          s.loops[2] = {run / s.lanes, {R::kLanes, R::kLanes}};
          const auto kernel = pick_sweep<R, Reader>(1, 1, s.row_count, false);
          launch(kernel, s, reader, writer);
          if (run % s.lanes == 0) continue;
          s.source += run - s.lanes, s.target += run - s.lanes;
          s.loops[2].count = 1;
          launch(kernel, s, reader, writer);
        }
      }
    }
  }

  template <class Reader>
  static void gather(const Sweep<R>& s, const Reader& reader, const Writer<R>& writer) {
    if (s.column->needs_masks) return sweep<Gathered<R::kLanes>, 0, 0, true>(s, reader, writer);
    sweep<Gathered<R::kLanes>, 0, 0, false>(s, reader, writer);
  }

  // Whole-vector loads would leave the source at its two ends. Halving finds the few that do.
  template <class Reader>
  static void launch(SweepKernel<R, Reader> kernel, const Sweep<R>& s, const Reader& reader,
                     const Writer<R>& writer) {
    if (s.row_count == 0) return kernel(s, reader, writer);
    int64_t end = s.source + s.rows[s.row_count - 1].offset + s.column->reach;
    for (const Loop& loop : s.loops) end += (loop.count - 1) * loop.shift.source;
    if (s.source + s.rows[0].offset >= reader.begin && end <= reader.end) {
      return kernel(s, reader, writer);
    }
    for (int l = 0; l < 3; ++l) {
      if (s.loops[l].count == 1) continue;
      const int64_t half = s.loops[l].count / 2;
      const Shift shift = s.loops[l].shift;
      Sweep<R> first = s, second = s;
      Column<R> column = *s.column;
      first.loops[l].count = half;
      second.loops[l].count -= half;
      second.source += half * shift.source, second.target += half * shift.target;
      column.tap += splat<typename R::Bits>(half * shift.tap);
      column.real_tap += splat<typename R::Bits>(half * shift.tap);
      second.column = &column;
      launch(kernel, first, reader, writer);
      return launch(kernel, second, reader, writer);
    }
    gather(s, reader, writer);
  }

  Method method_ = Method::Direct;
  bool is_planar_ = false;
  std::vector<Column<R>> columns_;
  std::vector<Segment> across_, down_;
  int64_t planes_per_block_ = 1;
};

}  // namespace torchpool::cpu
