// Overlapping windows along one axis at a cost that is independent of their length (van Herk, Gil
// and Werman). A window is a suffix of one block of sources merged with a prefix of the next, so
// nothing is ever subtracted: an infinity leaves with its window, and no digits are lost.
#pragma once

#include "cpu/interleaved.h"
#include "cpu/plan.h"

namespace torchpool::cpu {

// A vector of channels at position 0 of the scanned axis.
template <class R>
struct Strand {
  typename R::V divisor;
  int64_t source, target;
  int count;
};

template <class R, bool kIsLong>
class Scanner {
  using State = typename R::State;
  using Running = std::conditional_t<kIsLong, typename R::Total, State>;

 public:
  static constexpr int kMaxStrands = 32;

  Scanner(const Pass& pass, int axis)
      : pass_(pass),
        axis_(axis),
        longest_(pass.table[axis]->mapping().longest()),
        capacity_(std::clamp<int64_t>(kSuffixBytes / sizeof(State) / longest_, 4, kMaxStrands)),
        suffixes_(new State[longest_ * capacity_]) {}

  int capacity() const { return capacity_; }

  template <class Reader>
  __attribute__((noinline)) void run(const Strand<R>* strands, int n, const Reader reader,
                                     const Writer<R> writer) {
    const SpanTable& table = *pass_.table[axis_];
    const int64_t period = table.mapping().step(), pitch = pass_.source.axis[axis_];
    const Term step = pass_.step(axis_);
    State* const suffixes = suffixes_.get();
    Running running[kMaxStrands];
    // With dilation, every period-th target shares sources.
    for (int64_t phase = 0; phase < std::min(period, table.size()); ++phase) {
      // Counted in steps from `block`, suffixes cover [0, middle) and the prefix [middle, reached).
      int64_t block = 0, middle = 0, reached = 0;
      const auto term = [&](int s, int64_t j) TORCHPOOL_INLINE_LAMBDA {
        const int64_t at = strands[s].source + block * pitch + j * step.offset;
        return R::term(reader.read(Bounded{{}, reader.end}, at),
                       splat<typename R::Bits>(j * step.tap));
      };
      for (int64_t i = phase; i < table.size(); i += period) {
        const Span span = table.spans()[i];
        int64_t low = period == 1 ? span.first - block : (span.first - block) / period;
        if (span.count > 0 && low >= middle) {
          block = span.first, low = 0, middle = reached = span.count;
          for (int s = 0; s < n; ++s) {
            running[s] = widen(suffixes[(middle - 1) * n + s] = term(s, middle - 1));
          }
          for (int64_t j = middle - 2; j >= 0; --j) {
            for (int s = 0; s < n; ++s) {
              running[s] = R::merge(widen(term(s, j)), running[s]);
              suffixes[j * n + s] = narrowed(running[s]);
            }
          }
        }
        for (; span.count > 0 && reached < low + span.count; ++reached) {
          if (reached == middle) {
            for (int s = 0; s < n; ++s) running[s] = widen(term(s, reached));
          } else {
            for (int s = 0; s < n; ++s) running[s] = R::merge(running[s], widen(term(s, reached)));
          }
        }
        const int64_t target = i * pass_.target.axis[axis_];
        const auto divisor = splat<typename R::V>(R::kDivides ? pass_.divisor(axis_, i) : 1);
        const auto shift = splat<typename R::Bits>(span.tap - low * step.tap);
        for (int s = 0; s < n; ++s) {
          State state = R::empty();
          if (span.count > 0) {
            state = suffixes[low * n + s];
            if (reached > middle) state = R::merge(state, narrowed(running[s]));
            state = R::shifted(state, shift);
          }
          writer.write(strands[s].target + target, state, strands[s].divisor * divisor,
                       strands[s].count);
        }
      }
    }
  }

 private:
  static constexpr int64_t kSuffixBytes = 16 << 10;

  static TORCHPOOL_INLINE Running widen(State state) {
    if constexpr (kIsLong) {
      return R::to_total(state);
    } else {
      return state;
    }
  }
  static TORCHPOOL_INLINE State narrowed(Running running) {
    if constexpr (kIsLong) {
      return R::from_total(running);
    } else {
      return running;
    }
  }

  const Pass& pass_;
  int axis_;
  int64_t longest_;
  int capacity_;
  std::unique_ptr<State[]> suffixes_;
};

template <bool kIsLong, class R, class Reader>
void scan_strands(const Pass& pass, int axis, const Reader& reader, const Writer<R>& writer) {
  Scanner<R, kIsLong> scanner(pass, axis);
  Strand<R> strands[scanner.kMaxStrands];
  int n = 0;
  const int a = axis == 0 ? 1 : 0, b = axis == 2 ? 1 : 2;
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (int64_t i = 0; i < pass.length[a]; ++i) {
      for (int64_t j = 0; j < pass.length[b]; ++j) {
        const auto offset = [&](const Pitches& pitch) {
          return plane * pitch.plane + i * pitch.axis[a] + j * pitch.axis[b];
        };
        const auto divisor =
            splat<typename R::V>(R::kDivides ? pass.divisor(a, i) * pass.divisor(b, j) : 1);
        for_each_vector<R::kLanes>(0, pass.channels, [&](int64_t channel, int count) {
          strands[n++] = {divisor * channel_divisor<R>(pass.channel_divisors, channel),
                          offset(pass.source) + channel, offset(pass.target) + channel, count};
          if (n == scanner.capacity()) scanner.run(strands, std::exchange(n, 0), reader, writer);
        });
      }
    }
  }
  if (n > 0) scanner.run(strands, n, reader, writer);
}

template <class R, class Reader>
void reduce_scan(const Pass& pass, const Reader& reader, const Writer<R>& writer) {
  const int axis = pass.table[0] ? 0 : pass.table[1] ? 1 : 2;
  if constexpr (!std::is_same_v<typename R::Total, typename R::State>) {
    if (pass.table[axis]->mapping().longest() > kMaxChain) {
      return scan_strands<true>(pass, axis, reader, writer);
    }
  }
  scan_strands<false>(pass, axis, reader, writer);
}

}  // namespace torchpool::cpu
