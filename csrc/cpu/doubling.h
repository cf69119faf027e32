// Lanes along W, for long windows at stride 1. Rows are copied, with their padding, into one line.
// Each level then makes longer windows from a few of the last level's, so the cost grows with the
// logarithm of the kernel and, as in a scan, nothing is subtracted.
#pragma once

#include "cpu/columns.h"

namespace torchpool::cpu {

// A window made of `parts` windows of the level before, each `length` long, and then `rest` more
// elements. A max takes the rest as one more part that overlaps; a sum adds them singly.
struct Level {
  static constexpr int kRadix = 4;
  int64_t length;
  int parts;
  int rest;
};

// Last level first.
inline std::vector<Level> plan_levels(int64_t kernel, bool may_overlap) {
  std::vector<Level> levels;
  while (kernel > Level::kRadix + 1) {
    const int64_t length = may_overlap ? ceil_div(kernel, Level::kRadix) : kernel / Level::kRadix;
    levels.push_back({length, Level::kRadix, static_cast<int>(kernel - length * Level::kRadix)});
    kernel = length;
  }
  levels.push_back({1, static_cast<int>(kernel), 0});
  return levels;
}

template <class R>
class Doubler {
  using Bits = typename R::Bits;
  using State = typename R::State;

 public:
  void lay_out(const Pass& pass) {
    list_columns(pass, Method::Doubling, columns_);
    const SpanTable& table = *pass.table[2];
    levels_ = plan_levels(table.mapping().axis.kernel, !R::kIsSum);
    pitch_ = table.size() + table.mapping().axis.span() - 1;
    batch_ = std::max<int64_t>(kLineBytes / sizeof(State) * R::kLanes / pitch_, 1);
    line_ = Scratch<R>(batch_ * pitch_ + kUnroll * R::kLanes);
    windows_ = Scratch<R>(batch_ * pitch_ + kUnroll * R::kLanes);
    // The padding is written here, once.
    for (int64_t at = 0; at < line_.size(); at += R::kLanes) {
      put(line_, at, R::term({R::empty().value, Bits{}}, Bits{}));
      put(windows_, at, R::empty());
    }
  }

  template <class Reader>
  void run(const Pass& pass, const Reader reader, const Writer<R> writer) {
    const int64_t per_plane = pass.rows.size(), total = pass.planes * per_plane;
    const SpanTable& table = *pass.table[2];
    const int count = std::min<int64_t>(table.size(), R::kLanes);
    const Column<R>* const columns = columns_.data();
    const Column<R>* const columns_end = columns + columns_.size();
    const int64_t extent = table.extent();
    typename R::Lane* const line = line_.values() - table.start(0);
    Lookahead source_ahead = pass.source_ahead, target_ahead = pass.target_ahead;
    for (int64_t done = 0; done < total; done += batch_) {
      const int64_t rows = std::min(batch_, total - done);
      const auto for_each_row = [&](const auto& f) TORCHPOOL_INLINE_LAMBDA {
        int64_t plane = done / per_plane, row = done % per_plane;
        for (int64_t r = 0; r < rows; ++r) {
          f(r * pitch_, plane, pass.rows[row]);
          if (++row == per_plane) row = 0, ++plane;
        }
      };
      for_each_row([&](int64_t at, int64_t plane, const Row& row) TORCHPOOL_INLINE_LAMBDA {
        const int64_t source = plane * pass.source.plane + row.terms[0].offset;
        for_each_vector<R::kLanes>(0, extent, [&](int64_t x, int n) TORCHPOOL_INLINE_LAMBDA {
          source_ahead.advance<1>();
          store(line + at + x, reader.read(Bounded{{}, reader.end}, source + x).value, n);
        });
      });
      double_up(rows * pitch_, pass.step(2));
      const ScratchReader<R> windows(windows_);
      for_each_row([&](int64_t at, int64_t plane, const Row& row) TORCHPOOL_INLINE_LAMBDA {
        const int64_t target = plane * pass.target.plane + row.target;
        const auto divisor = splat<typename R::V>(R::kDivides ? row.divisor : 1);
        for (const Column<R>* it = columns; it != columns_end; ++it) {
          const Column<R>& column = *it;
          State state = R::term(windows.read(Contiguous{}, at + column.x), column.tap);
          if constexpr (R::kKeepsTaps) {
            // Padding ties with -inf, and then the first real element is the one.
            state.tap = (Bits)larger(as_signed(state.tap), as_signed(column.real_tap));
          }
          target_ahead.advance<1>();
          writer.write(target + column.x, state, writer.scale(column.divisor * divisor), count);
        }
      });
    }
  }

 private:
  static constexpr int64_t kLineBytes = 8 << 10;
  static constexpr int kUnroll = 4;

  static TORCHPOOL_INLINE void put(const Scratch<R>& scratch, int64_t at, State state) {
    store(scratch.values() + at, state.value);
    if constexpr (R::kKeepsTaps) store(scratch.taps() + at, state.tap);
  }

  // Leaves in windows_[x] the window that starts at line_[x]. In place: loads only look ahead.
  __attribute__((noinline)) void double_up(int64_t size, Term step) {
    const ScratchReader<R> line(line_);
    ScratchReader<R> parts = line;
    auto* const values = windows_.values();
    auto* const taps = windows_.taps();
    for (size_t l = levels_.size(); l-- > 0;) {
      const Level level = levels_[l];
      const int64_t length = level.length * level.parts + level.rest;
      const int64_t end = size - (length - 1) * step.offset;
      for (int64_t at = 0; at < end; at += kUnroll * R::kLanes) {
        State states[kUnroll];
        const auto merge = [&](const ScratchReader<R>& from, int64_t j) TORCHPOOL_INLINE_LAMBDA {
#pragma GCC unroll 4
          for (int v = 0; v < kUnroll; ++v) {
            const auto item = from.read(Contiguous{}, at + j * step.offset + v * R::kLanes);
            states[v] = R::merge(states[v], R::term(item, splat<Bits>(j * step.tap)));
          }
        };
#pragma GCC unroll 4
        for (int v = 0; v < kUnroll; ++v) {
          states[v] = R::term(parts.read(Contiguous{}, at + v * R::kLanes), Bits{});
        }
        for (int p = 1; p < level.parts; ++p) {
          merge(parts, std::min(p * level.length, length - level.length));
        }
        for (int r = level.rest; R::kIsSum && r > 0; --r) merge(line, length - r);
#pragma GCC unroll 4
        for (int v = 0; v < kUnroll; ++v) {
          store(values + at + v * R::kLanes, states[v].value);
          if constexpr (R::kKeepsTaps) store(taps + at + v * R::kLanes, states[v].tap);
        }
      }
      parts = ScratchReader<R>(windows_);
    }
  }

  std::vector<Column<R>> columns_;
  std::vector<Level> levels_;
  int64_t pitch_ = 0, batch_ = 0;
  Scratch<R> line_, windows_;
};

}  // namespace torchpool::cpu
