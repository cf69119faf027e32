// The gradient of max pooling for byte taps. A tile's sums are padded, so a tap is a plain offset.
#include "cpu/cpu_kernels.h"
#include "cpu/parallel.h"
#include "cpu/pending.h"
#include "cpu/staged/transfer.h"
#include "cpu/tap_parts.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

// From a window's start to its tap.
class TapOffsets {
 public:
  using Offsets = TapParts::Taps;

  explicit TapOffsets(const Grid& grid) : unused_(grid.extent) {
    uint32_t kernel[kAxes] = {1, 1, 1}, pitch[kAxes] = {};
    for (int d = grid.rank - 1, a = kW; d >= 0; --d) {
      const Dim& dim = grid.dims[d];
      if (dim.axis.kernel > 1)
        kernel[a] = dim.axis.kernel, pitch[a--] = dim.axis.dilation * dim.pitch;
    }
    parts_ = TapParts(kernel[0], kernel[1], kernel[2]);
    weights_ = parts_.weights(pitch[0], pitch[1], pitch[2]);
    taps_ = kernel[0] * kernel[1] * kernel[2];
  }

  TORCHPOOL_INLINE Offsets operator()(Offsets tap, Offsets window) const {
    return select(as_signed(tap) < taps_, window + parts_.weigh(tap, weights_),
                  splat<Offsets>(unused_));
  }

 private:
  TapParts parts_{1, 1, 1};
  TapParts::Weights<uint32_t> weights_;
  int32_t taps_;
  uint32_t unused_;  // Where a byte that is no tap leads.
};

template <class T>
class Scatterer {
  using Sum = Math<T>;
  using V = Vec<Sum>;
  using Offsets = TapOffsets::Offsets;
  static constexpr int kLanes = kLanesOf<V>, kTapLanes = kLanesOf<Offsets>;

 public:
  Scatterer(const Grid& grid, const Operands& operands)
      : grid_(grid),
        offsets_(grid),
        cursor_(grid),
        values_(static_cast<const T*>(operands.source.data)),
        taps_(static_cast<const uint8_t*>(operands.source_taps)),
        output_(static_cast<T*>(operands.output)),
        sums_(ceil_div(grid.extent, kLanes) + 1) {}

  void run(int64_t begin, int64_t end) {
    note_variant([] {});
    for (int64_t tile = begin; tile < end; ++tile) {
      if (cursor_.seek(tile)) {
        reads_ = count_vectors(cursor_.sources, kTapLanes);
        writes_ = count_vectors(cursor_.targets, kLanes);
      }
      // Adding takes about as long as this many transfers.
      constexpr double kAddCost = 4;
      const double turns = reads_ * kAddCost + writes_;
      values_ahead_ = fetching(values_, cursor_.source_share, reads_);
      taps_ahead_ = fetching(taps_, cursor_.source_share, reads_);
      pending_.ahead =
          fetching(output_, cursor_.target_share, turns / kAddCost * kTapLanes / pending_.kStreams);
      for (const Sheet& sheet : cursor_.sources) {
        const int64_t end =
            cursor_.origin.source + sheet.tensor + sheet.last() + sheet.run + kTapLanes;
        end <= grid_.source_end ? add(sheet, Contiguous{}) : add(sheet, Bounded{grid_.source_end});
      }
      pending_.add_to(sums());
      write({pending_.ahead.next, fetching(output_, cursor_.target_share, turns).step});
      std::memset(sums(), 0, sums_.size() * sizeof(V));
    }
  }

 private:
  Sum* sums() { return reinterpret_cast<Sum*>(sums_.data()); }

  template <class Loader>
  __attribute__((noinline)) void add(const Sheet& sheet, const Loader loader) {
    const uint32_t stride = grid_.lane_dim().axis.stride;
    // A batch of runs at a time, as a call in the loop would clear the registers.
    const int64_t piece = std::min<int64_t>(sheet.run, pending_.kCapacity / 2);
    for (int64_t x = 0; x < sheet.run; x += piece) {
      const int64_t length = std::min(piece, sheet.run - x);
      for (int64_t i = 0; i < sheet.outer.count; ++i) {
        for (int64_t j = 0; j < sheet.inner.count;) {
          const int64_t runs =
              std::min((pending_.kCapacity - pending_.size) / length, sheet.inner.count - j);
          if (runs == 0) {
            pending_.add_to(sums());
            continue;
          }
          queue(cursor_.origin.source + sheet.tensor + i * sheet.outer.tensor +
                    j * sheet.inner.tensor + x,
                sheet.buffer + i * sheet.outer.buffer + j * sheet.inner.buffer + x * stride,
                {runs, sheet.inner.tensor, sheet.inner.buffer}, length, loader);
          j += runs;
        }
      }
    }
  }

  template <class Loader>
  __attribute__((noinline)) void queue(int64_t at, uint32_t window, Sheet::Loop runs,
                                       int64_t length, const Loader loader) {
    const TapOffsets offsets = offsets_;
    const T* const values = values_;
    const uint8_t* const taps = taps_;
    const uint32_t stride = grid_.lane_dim().axis.stride;
    Lookahead values_ahead = values_ahead_, taps_ahead = taps_ahead_;
    Offsets first = window + iota<Offsets>() * stride;
    int64_t size = pending_.size;
    for (int64_t r = 0; r < runs.count; ++r, at += runs.tensor, size += length) {
      Offsets windows = std::exchange(first, first + static_cast<uint32_t>(runs.buffer));
      for (int64_t x = 0; x < length; x += kTapLanes, windows += kTapLanes * stride) {
        store(pending_.offsets + size + x,
              offsets(loader.template get<Offsets>(taps, at + x), windows));
        store(pending_.values + size + x, loader.template get<Vec<Sum, kTapLanes>>(values, at + x));
        values_ahead.advance<1>(), taps_ahead.advance<1>();
      }
    }
    pending_.size = size;
    values_ahead_ = values_ahead, taps_ahead_ = taps_ahead;
  }

  __attribute__((noinline)) void write(Lookahead ahead) {
    const Sum* const from = sums();
    T* const output = output_;
    for (const Sheet& sheet : cursor_.targets) {
      stage_out<kLanes>(sheet, cursor_.origin.target,
                        [&](int64_t to, int64_t run, int64_t x, int count) TORCHPOOL_INLINE_LAMBDA {
                          ahead.advance<1>();
                          store(output + to, load<V>(from + run + x), count);
                        });
    }
  }

  const Grid& grid_;
  const TapOffsets offsets_;
  Cursor cursor_;
  const T* const values_;
  const uint8_t* const taps_;
  T* const output_;
  std::vector<V> sums_;
  Pending<Sum, uint32_t> pending_;
  double reads_ = 0, writes_ = 0;  // Vectors in a tile.
  Lookahead values_ahead_, taps_ahead_;
};

}  // namespace

bool scatter_staged(DType dtype, const Operands& operands) {
  bool is_staged = false;
  with_addend_type(operands.geometry, dtype, [&](auto element) {
    using T = decltype(element);
    const std::optional<Grid> grid =
        make_grid(operands, Direction::Scatter, kLanesOf<Vec<Math<T>>>, sizeof(Math<T>));
    if (!(is_staged = grid.has_value())) return;
    parallel_for(grid->tiles, grid->grain, [&](int64_t begin, int64_t end) {
      Scatterer<T>(*grid, operands).run(begin, end);
    });
  });
  return is_staged;
}

}  // namespace torchpool::cpu
