// Medians of windows that lie side by side, one in each lane of a vector.
#pragma once

#include <vector>

#include "cpu/median/middle.h"
#include "cpu/problem.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

// One thread's share. A row of results, with its channels, is one run of lanes. Windows whose taps
// are all there are read in place, and the others are *staged*: copied, with their gaps filled.
template <class T, class Lane>
class MediansInLanes {
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  static constexpr int kLanes = kLanesOf<V>;
  static constexpr int64_t kNoRow = -1;

 public:
  MediansInLanes(const Geometry& g, const Operands& operands)
      : g_(g),
        w_(g.axes[kW]),
        input_(static_cast<const T*>(operands.inputs[0].data)),
        mask_(operands.mask()),
        output_(static_cast<T*>(operands.outputs[0].data)),
        taps_(operands.outputs[1].data),
        count_(g.kernel_volume()),
        network_(Network<Lane>::holding(count_)),
        rows_(count_ / w_.kernel),
        staged_(scratch_.reserve<V>(3 * network_.count)),
        is_present_(reinterpret_cast<Bits*>(staged_ + network_.count)) {
    for (int t = 0; t < network_.count; ++t) {
      staged_sources_.push_back(reinterpret_cast<const Lane*>(staged_ + t));
    }
    sources_ = staged_sources_;
    if (std::is_same_v<T, Lane> && network_.run != nullptr && network_.count == count_ &&
        mask_ == nullptr && w_.stride == 1 && !g.index_taps) {
      whole_ = {w_.pad_before * g.inner, (w_.input + w_.pad_before - w_.span() + 1) * g.inner};
    }
  }

  // Makes these elements of the result.
  void run(int64_t begin, int64_t end) {
    note_variant([] {});
    const int64_t length = w_.output * g_.inner;
    for (int64_t row = begin / length; row * length < end; ++row) {
      target_ = row * length;
      const int64_t first = std::max<int64_t>(begin - target_, 0);
      const int64_t last = std::min(end - target_, length);
      int64_t low = std::max(first, whole_.begin), high = std::min(last, whole_.end);
      if (!list_rows(row) || high - low < kLanes) low = high = last;
      stage(first, low), read_in_place(low, high), stage(high, last);
    }
  }

 private:
  // Finds the rows of the input that a row of windows reads. Returns whether all are real.
  bool list_rows(int64_t row) {
    const Axis &d = g_.axes[0], &h = g_.axes[1];
    const int64_t slice = row / h.output, plane = slice / d.output;
    bool are_real = true;
    int64_t* listed = rows_.data();
    for (int64_t i = 0, z = d.start(slice % d.output); i < d.kernel; ++i, z += d.dilation) {
      for (int64_t j = 0, y = h.start(row % h.output); j < h.kernel; ++j, y += h.dilation) {
        const bool is_real = z >= 0 && z < d.input && y >= 0 && y < h.input;
        *listed++ = is_real ? ((plane * d.input + z) * h.input + y) * w_.input * g_.inner : kNoRow;
        are_real &= is_real;
      }
    }
    return are_real;
  }

  void read_in_place(int64_t begin, int64_t end) {
    if constexpr (std::is_same_v<T, Lane>) {
      if (begin == end) return;
      const Lane** source = sources_.data();
      for (const int64_t row : rows_) {
        for (int64_t k = 0; k < w_.kernel; ++k) {
          *source++ = input_ + (row + begin + (k * w_.dilation - w_.pad_before) * g_.inner);
        }
      }
      network_.run(sources_.data(), end - begin, output_ + target_ + begin,
                   taps_ == nullptr ? nullptr : static_cast<uint8_t*>(taps_) + target_ + begin);
    }
  }

  void stage(int64_t begin, int64_t end) {
    // The sources of strided windows are adjacent only within a pixel.
    const bool stays_in_pixel = w_.stride > 1 && 2 * g_.inner >= kLanes;
    for (int64_t x = begin, lanes; x < end; x += lanes) {
      const int64_t window = g_.inner == 1 ? x : x / g_.inner, channel = x - window * g_.inner;
      lanes = std::min<int64_t>({kLanes, end - x, stays_in_pixel ? g_.inner - channel : kLanes});
      const int64_t first = w_.start(window) * g_.inner + channel;
      const bool are_adjacent = w_.stride == 1 || stays_in_pixel;
      finish(x, lanes,
             are_adjacent && stay_in_tensor(first) ? copy_vectors(first)
                                                   : copy_lanes(window, channel));
    }
  }

  // Whether whole vectors can be loaded for windows that start at this element of their rows.
  bool stay_in_tensor(int64_t first) const {
    const int64_t last = g_.outer * g_.input_volume() * g_.inner - kLanes;
    return std::all_of(rows_.begin(), rows_.end(), [&](int64_t row) {
      return row == kNoRow ||
             (row + first >= 0 && row + first + (w_.span() - 1) * g_.inner <= last);
    });
  }

  struct Adjacents {
    int64_t first;

    template <class To, class From>
    INLINE To get(const From* row) const {
      return load<To>(row + first);
    }
  };

  Bits copy_vectors(int64_t first) {
    return copy([&](int64_t shift, Bits& is_real) INLINED {
      const auto before = [&](int64_t end) INLINED {
        return first_lanes<V>(std::clamp<int64_t>(end - first - shift, 0, kLanes));
      };
      is_real = before(w_.input * g_.inner) & ~before(0);
      return Adjacents{first + shift};
    });
  }

  struct Scattered {
    int64_t positions[kLanes];

    template <class To, class From>
    INLINE To get(const From* row) const {
      using Raw = Elements<From, To>;
      return widen<To, From>(
          generate<Raw>([&](int i) INLINED { return load_raw<LaneOf<Raw>>(row + positions[i]); }));
    }
  };

  Bits copy_lanes(int64_t window, int64_t channel) {
    int64_t firsts[kLanes];
    for (int64_t& first : firsts) {
      first = w_.start(window) * g_.inner + channel;
      if (++channel == g_.inner) channel = 0, window += window + 1 < w_.output;
    }
    return copy([&](int64_t shift, Bits& is_real) INLINED {
      Scattered lanes;
      LaneOf<Bits> flags[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const bool is_inside = uint64_t(firsts[i] + shift) < uint64_t(w_.input * g_.inner);
        lanes.positions[i] = is_inside ? firsts[i] + shift : 0, flags[i] = is_inside ? -1 : 0;
      }
      is_real = load_raw<Bits>(flags);
      return lanes;
    });
  }

  // `column_at` gives the loader of one column of taps, and the lanes in which that is real.
  // Returns the lanes that have a present tap.
  template <class ColumnAt>
  INLINE Bits copy(const ColumnAt& column_at) {
    using Limits = std::numeric_limits<Math<T>>;
    const V lowest = splat<V>(Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
    const V highest = splat<V>(Limits::has_infinity ? Limits::infinity() : Limits::max());
    V* const staged = staged_;
    Bits *const presence = is_present_, filler = (Bits)lowest, has_any{};
    const auto put = [&](int64_t tap, Bits is_present, V value) INLINED {
      staged[tap] = Isa::select(is_present, value, (V)filler), presence[tap] = is_present;
      filler ^= ~is_present & ((Bits)lowest ^ (Bits)highest), has_any |= is_present;
    };
    const int64_t width = w_.kernel;
    for (int64_t k = 0; k < width; ++k) {
      Bits is_real;
      const auto column = column_at(k * w_.dilation * g_.inner, is_real);
      int64_t tap = k - width;
      for (const int64_t row : rows_) {
        if (row == kNoRow) {
          put(tap += width, Bits{}, V{});
          continue;
        }
        const Bits is_kept =
            mask_ == nullptr ? is_real : (Bits)(column.template get<Bits>(mask_ + row) != 0);
        put(tap += width, is_real & is_kept, column.template get<V>(input_ + row));
      }
    }
    for (int tap = count_; tap < network_.count; ++tap) put(tap, Bits{}, V{});
    return has_any;
  }

  void finish(int64_t x, int lanes, Bits has_any) {
    V median;
    if (network_.run != nullptr) {
      network_.run(staged_sources_.data(), kLanes, reinterpret_cast<Lane*>(&median), nullptr);
    } else {
      median = middle_by_bisection<Math<T>>(staged_, network_.count, staged_ + 2 * network_.count);
    }
    store(output_ + target_ + x, keep(has_any, median), lanes);
    if (taps_ == nullptr) return;
    Bits tap = ~Bits{};
    for (int t = count_ - 1; t >= 0; --t) {
      tap = Isa::select((Bits)(staged_[t] == median) & is_present_[t], splat<Bits>(t), tap);
    }
    if (!Isa::is_zero(median != median)) {
      tap = prefer_nan(tap, count_, [&](int t) INLINED { return staged_[t]; });
    }
    if (!g_.index_taps) return store(static_cast<uint8_t*>(taps_) + target_ + x, tap, lanes);
    for (int i = 0; i < lanes; ++i) {
      static_cast<int64_t*>(taps_)[target_ + x + i] =
          has_any[i] == 0 ? kNoIndex
                          : rows_[tap[i] / w_.kernel] / g_.inner % g_.input_volume() +
                                w_.start((x + i) / g_.inner) + tap[i] % w_.kernel * w_.dilation;
    }
  }

  const Geometry g_;
  const Axis w_;
  const T* const input_;
  const uint8_t* const mask_;
  T* const output_;
  void* const taps_;
  const int count_;  // Of a window's taps, padding included.
  const Network<Lane> network_;
  Interval<int64_t> whole_ = {0, 0};  // The part of a row of results that may be read in place.
  int64_t target_ = 0;                // The offset of that row,
  std::vector<int64_t> rows_;         // and of the rows that it reads.
  Scratch scratch_;
  V* const staged_;
  Bits* const is_present_;
  std::vector<const Lane*> sources_, staged_sources_;
};

}  // namespace torchpool::cpu
