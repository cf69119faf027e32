// Quantiles of bytes over a rectangle, in a time that does not depend on its size (Perreault and
// Hebert 2007). Each column of the tile keeps a histogram of the rows that the windows are in, and
// a window's is the sum of its columns'. A histogram counts the high four bits and, for each value
// of those, the low four. The counts are cumulative, so that one comparison finds a rank.
#pragma once

#include "cpu/order/lanes.h"

namespace torchpool::cpu::order {

template <class Count>
class Histograms {
  static constexpr int kBins = 16;
  using Counts = Vec<Count, kBins>;

 public:
  explicit Histograms(Stage<int8_t>& stage) : stage_(stage), window_(stage.tiling.window) {}

  void run() {
    const Tiling& tiling = stage_.tiling;
    const Point count = stage_.tile.count;
    const int64_t height = window_.kernel[kRowAxis], stride = window_.stride[kRowAxis];
    width_ = window_.hull(count)[kColumnAxis];
    columns_ = scratch_.reserve<Counts>((1 + kBins) * pitch());
    for_each_point({count[0], count[1], count[2], 1}, [&](const Point& row) {
      const int64_t top = row[kRowAxis] * stride;
      if (top == 0) std::memset(columns_, 0, (1 + kBins) * pitch() * sizeof(Counts));
      for (int64_t d = 0; d < window_.kernel[1]; ++d) {
        const auto offset = [&](int64_t h) {
          return flat_index({row[0], row[1] * window_.stride[1] + d, h, 0}, tiling.cells);
        };
        for (int64_t h = top == 0 ? 0 : top + height - stride; h < top + height; ++h) {
          if (top > 0) count_row<-1>(offset(h - height));
          count_row<1>(offset(h));
        }
      }
      slide(stage_.results + flat_index(row, tiling.cells), count[kColumnAxis]);
    });
    if (stage_.taps != nullptr) find_taps(stage_);
  }

 private:
  // The columns' counts of the high bits come first, then those of the low bits for each of them.
  int64_t pitch() const { return width_ | 1; }

  template <int kSign>
  void count_row(int64_t offset) {
    alignas(64) static constexpr Count kStep[2 * kBins] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                                           0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1,
                                                           1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const int8_t* const keys = stage_.keys + offset;
    const uint8_t* const present = stage_.present == nullptr ? nullptr : stage_.present + offset;
    Counts* const columns = columns_;
    for (int64_t x = 0, width = width_, pitch = this->pitch(); x < width; ++x) {
      const unsigned value = keys[x] + 128, high = value / kBins, low = value % kBins;
      // An absent element adds a step that starts past the end.
      const unsigned past = present == nullptr ? 0 : (present[x] ^ 1) * kBins;
      columns[x] += kSign * load_raw<Counts>(kStep + kBins - std::max(high, past));
      columns[(1 + high) * pitch + x] +=
          kSign * load_raw<Counts>(kStep + kBins - std::max(low, past));
    }
  }

  // The first bin whose count is above `rank`.
  static INLINE int bin_of(const Counts& counts, int rank) {
    constexpr int kBits = 8 * sizeof(Count), kWords = sizeof(Counts) / 8;
    const auto passed =
        (Vec<uint64_t, kWords>)((BitsOf<Counts>)(counts - Count(rank + 1)) >> (kBits - 1));
    uint64_t sums = 0;
    unroll<kWords>([&](int i) INLINED { sums += passed[i]; });
    return sums * (~uint64_t{0} / ((uint64_t{1} << kBits) - 1)) >> (64 - kBits);
  }

  // Only the low counts that a result needs are brought up to date.
  NOINLINE void slide(int8_t* results, int64_t count) const {
    const int64_t kernel = window_.kernel[kColumnAxis], stride = window_.stride[kColumnAxis];
    const int64_t whole_rank = stage_.query.rank(stage_.tap_count), pitch = this->pitch();
    const bool is_whole = stage_.present == nullptr;
    const Counts* const all_columns = columns_;
    Counts sums[1 + kBins];
    int64_t starts[1 + kBins];
    std::fill_n(starts, 1 + kBins, -kernel);
    const auto move = [&](int which, int64_t start) INLINED -> const Counts& {
      const Counts* const columns = all_columns + which * pitch;
      int64_t x = std::exchange(starts[which], start);
      Counts sum{};
      if (2 * (start - x) > kernel) {
        for (x = start; x < start + kernel; ++x) sum += columns[x];
      } else {
        for (sum = sums[which]; x < start; ++x) sum += columns[x + kernel] - columns[x];
      }
      return sums[which] = sum;
    };
    for (int64_t i = 0; i < count; ++i) {
      const Counts& highs = move(0, i * stride);
      const int present = highs[kBins - 1];
      if (present == 0) {
        results[i] = stage_.encoding.empty();
        continue;
      }
      const int rank = is_whole ? whole_rank : stage_.query.rank(present),
                high = bin_of(highs, rank);
      const int low = bin_of(move(1 + high, i * stride), high == 0 ? rank : rank - highs[high - 1]);
      results[i] = high * kBins + low - 128;
    }
  }

  Stage<int8_t>& stage_;
  const GridWindow& window_;
  int64_t width_;
  Counts* columns_;
  Scratch scratch_;
};

}  // namespace torchpool::cpu::order
