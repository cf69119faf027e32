// The walks that make one strip: some rows of one column of results. They see only pointers and
// offsets, so they serve global and shared memory alike.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/partial.cuh"

namespace torchpool::cuda {

TORCHPOOL_DEVICE bool is_below(int position, int length) {
  return static_cast<unsigned>(position) < static_cast<unsigned>(length);
}

struct StripWalk {
  static constexpr int kRank = kAxes;
  // Whether it also reads the sources of rows that lie outside the result.
  static constexpr bool kReadsWholeStrip = false;
  // Blocks per multiprocessor, which set the limit on registers.
  static constexpr int resident_blocks(const Traits&, int lanes) { return lanes > 1 ? 5 : 8; }
  // Shared memory per block, before any tile.
  static constexpr int scratch_bytes(const Traits&) { return 0; }
};

struct AnyWalk : StripWalk {
  template <int kLanes, class Op>
  TORCHPOOL_DEVICE static void run(const Op& op, const Problem<int>& p, const Place<int>& at) {
    constexpr bool kTransposed = Op::kTransposed;
    Box<int> box{p.d.range<kTransposed>(at.d), {}, p.w.range<kTransposed>(at.w)};
    const int end = min(at.h + p.rows, p.h.targets(kTransposed));
#pragma unroll 1
    for (int row = at.h; row < end;) {
      box.h = p.h.range<kTransposed>(row);
      // Rows under the same windows differ only in their taps.
      const int run_end = kTransposed ? min(p.h.end_of_run(row, box.h), end) : row + 1;
      Partial<Op, int, kLanes> total;
      if (!Op::kReadsTaps) total = reduce_box<kLanes>(op, p, at.source, box);
#pragma unroll 1
      for (; row < run_end; ++row) {
        if (Op::kReadsTaps) {
          total = reduce_box<kLanes>(op, p, at.source, box);
          box.h.tap += p.h.tap_pitch;
        }
        op.store(at.result + row * p.h.result_pitch, total.lanes, box);
      }
    }
  }
};

template <int kKernel, int kStride, int kPooledAxes, int kRows>
struct FixedWalk : StripWalk {
  static constexpr int kRank = kPooledAxes;
  static constexpr bool kReadsWholeStrip = true;
  static constexpr int resident_blocks(const Traits&, int lanes) { return lanes > 1 ? 3 : 5; }

  template <int kLanes, class Op>
  TORCHPOOL_DEVICE static void run(Op op, const Problem<int>& p, const Place<int>& at) {
    using Partial = Partial<Op, int, kLanes>;
    constexpr bool kTransposed = Op::kTransposed;
    constexpr int kWidth = kRank > 1 ? kKernel : 1;
    constexpr int kColumns = kTransposed ? ceil_div(kWidth, kStride) : kWidth;
    constexpr int kEarlier = (kKernel - 1) / kStride;  // Windows that reach into the strip.
    constexpr int kSourceRows =
        kTransposed ? kEarlier + kRows / kStride : (kRows - 1) * kStride + kKernel;

    Dimension<int> d = p.d.assuming(p.d.kernel, p.d.stride);
    Dimension<int> h = p.h.assuming(kKernel, kStride);
    Dimension<int> w = p.w.assuming(kWidth, kStride);
    op.indices = nullptr;
    d.index_taps = h.index_taps = w.index_taps = false;
    h.identity = false;
    w.identity = kRank == 1;
    h.tap_pitch = kWidth;
    w.tap_pitch = 1;

    Box<int> box{d.range<kTransposed>(at.d), {}, w.range<kTransposed>(at.w)};
    const int first_row = kTransposed ? (at.h + h.pad_before) / kStride - kEarlier : h.start(at.h);
    typename Partial::Label columns[kColumns];
    typename Op::Weight row_weights[kSourceRows];
    Partial totals[kRows];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) columns[j] = label_of(op, w, box.w, j);
#pragma unroll
    for (int i = 0; i < kSourceRows; ++i) row_weights[i] = op.weight(h, first_row + i);
#pragma unroll
    for (int r = 0; r < kRows; ++r) totals[r] = Partial::identity();

#pragma unroll 1
    for (int k = 0; k < box.d.count; ++k) {
      const auto slice = label_of(op, d, box.d, k);
      const int start =
          at.source + (box.d.first + k) * d.source_pitch + box.w.first * w.source_pitch;
#pragma unroll
      for (int i = 0; i < kSourceRows; ++i) {
        const bool real = is_below(first_row + i, h.sources(kTransposed));
        decltype(op.template padding<kLanes>()) loaded[kColumns];
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          loaded[j] = real && j < box.w.count
                          ? op.template load<kLanes>(start + (first_row + i) * h.source_pitch +
                                                     j * w.source_pitch)
                          : op.template padding<kLanes>();
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          const int tap = kTransposed ? r - (i - kEarlier) * kStride : i - r * kStride;
          if (tap < 0 || tap >= kKernel) continue;
          const auto label = slice + typename Partial::Label{tap * kWidth, row_weights[i]};
          // Only a scatter's terms depend on `label`. The compiler reduces other rows once.
          Partial row = Partial::of(op, loaded[0], columns[0], label);
#pragma unroll
          for (int j = 1; j < kColumns; ++j) {
            row = row.then(Partial::of(op, loaded[j], columns[j], label));
          }
          totals[r] = totals[r].then(row.lifted(label));
        }
      }
    }

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (!is_below(at.h + r, h.targets(kTransposed))) continue;
      if (!kTransposed) box.h = h.range<false>(at.h + r);
      op.store(at.result + (at.h + r) * h.result_pitch, totals[r].lanes, box);
    }
  }
};

// Window r is the end of the strip's head, the middle that all share, and the start of its tail.
// No subtraction is involved, so an infinity stays in its own windows.
template <int kRows>
struct LineWalk : StripWalk {
  static constexpr int kRank = 1;
  static constexpr bool kReadsWholeStrip = true;
  static constexpr int resident_blocks(const Traits&, int lanes) { return lanes > 1 ? 3 : 6; }

  template <int kLanes, class Op>
  TORCHPOOL_DEVICE static void run(const Op& op, const Problem<int>& p, const Place<int>& at) {
    using Partial = Partial<Op, int, kLanes>;
    constexpr bool kTransposed = Op::kTransposed;
    Dimension<int> h = p.h.assuming(p.h.kernel, 1);
    h.tap_pitch = 1;
    h.identity = false;
    const int length = h.sources(kTransposed);
    const int start = kTransposed ? at.h + h.pad_before - h.kernel + 1 : h.start(at.h);
    const auto term = [&](int row, bool real) {
      return Partial::of(op,
                         real ? op.template load<kLanes>(at.source + row * h.source_pitch)
                              : op.template padding<kLanes>(),
                         {row, op.weight(h, row)});
    };

    Partial heads[kRows];
    heads[kRows - 1] = Partial::identity();
#pragma unroll
    for (int r = kRows - 2; r >= 0; --r) {
      heads[r] = term(start + r, is_below(start + r, length)).then(heads[r + 1]);
    }

    Partial rest = Partial::identity();
    const int end = min(start + h.kernel, length);
#pragma unroll 1
    for (int row = max(start + kRows - 1, 0); row < end;) {
      Partial chain = Partial::identity();
      const int chain_end = min(row + kMaxChain, end);
#pragma unroll 4
      for (; row < chain_end; ++row) chain = chain.then(term(row, true));
      rest = rest.then(chain);
    }

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int last = start + h.kernel + r - 1;
      if (r > 0) rest = rest.then(term(last, is_below(last, length)));
      heads[r] = heads[r].then(rest).lifted({h.index_taps ? 0 : -start - r});
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (at.h + r >= h.targets(kTransposed)) break;
      const Box<int> box{{}, kTransposed ? Range<int>{} : h.range<false>(at.h + r), {}};
      op.store(at.result + (at.h + r) * h.result_pitch, heads[r].lanes, box);
    }
  }
};

// Follows each tap that can reach the strip to its row. The thread owns the strip's sums, so they
// need no atomics, but they are indexed at run time, so they live in shared memory.
struct ColumnWalk : StripWalk {
  static constexpr int resident_blocks(const Traits&, int) { return 6; }
  static constexpr int scratch_bytes(const Traits& traits) { return column_scratch_bytes(traits); }

  template <int kLanes, class Op>
  TORCHPOOL_DEVICE static void run(const Op& op, const Problem<int>& p, const Place<int>& at) {
    using Total = typename Op::Weight;
    Total* const sums = reinterpret_cast<Total*>(shared_memory) + threadIdx.x * kMaxColumnRows;
    const int rows = min(p.rows, p.h.input - at.h);
    for (int r = 0; r < rows; ++r) sums[r] = 0;

    const Box<int> box{p.d.range<true>(at.d), {}, p.w.range<true>(at.w)};
    const Interval<int> windows = p.h.hull<true>({at.h, at.h + rows});
    const int positions = p.h.index_taps ? p.h.input : p.h.kernel;
    const int step = p.h.index_taps ? 1 : p.h.dilation;
#pragma unroll 1
    for (int k = 0; k < box.d.count; ++k) {
      const int slice = at.source + (box.d.first + k * box.d.step) * p.d.source_pitch;
#pragma unroll 1
      for (int i = windows.begin; i < windows.end; ++i) {
        const int top = (p.h.index_taps ? 0 : p.h.start(i)) - at.h;
#pragma unroll 2
        for (int j = 0; j < box.w.count; ++j) {
          const auto loaded = op.template load<1>(
              slice + i * p.h.source_pitch + (box.w.first + j * box.w.step) * p.w.source_pitch);
          const int others = box.d.tap + k * box.d.tap_step + box.w.tap + j * box.w.tap_step;
          const int tap = op.template tap<int>(loaded, 0);
          if (tap < others) continue;
          int position = tap - others;
          if (p.row_taps.peel(position) != 0 || position >= positions) continue;
          const int r = top + position * step;
          if (is_below(r, rows)) sums[r] += widen(loaded.values[0]);
        }
      }
    }

    for (int r = 0; r < rows; ++r) {
      const Total sum[] = {sums[r]};
      op.store(at.result + (at.h + r) * p.h.result_pitch, sum, box);
    }
  }
};

}  // namespace torchpool::cuda
