// Lanes along the channels, for short windows: every vector of targets reads all its sources.
#pragma once

#include "cpu/passes/access.h"
#include "cpu/passes/plan.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// Alike windows at regular distances, each for a run of channels.
struct Sweep {
  const Pass* pass;
  const Term* terms;
  int count;
  int64_t source, target, channels;
  double divisor;
  Loop planes, loop;
  int64_t tap = 0;
};

// kTerms is the sweep's count, or 0 for any.
template <int kTerms, class Loader, class R, class Reader>
void sweep(const Sweep& s, const Reader& shared_reader, const Writer<R>& shared_writer) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  note_variant([] {});
  // Copies, which no store can alias.
  const Reader reader = shared_reader;
  const Writer<R> writer = shared_writer;
  const R& reduction = writer.reduction;
  Loader loader;
  if constexpr (std::is_same_v<Loader, Bounded>) loader.end = reader.end;
  const Term* const terms = s.terms;
  const int count = s.count;
  const int64_t channels = s.channels;
  const Loop planes = s.planes, loop = s.loop;
  const auto* const by_channel =
      kTerms == 0 || !kIsTensor<Reader> ? channel_divisors<R>(*s.pass) : nullptr;
  const auto divisor = splat<typename R::Scale>(s.divisor);
  auto scale = writer.scale(divisor);
  keep_in_register(scale);
  int64_t offsets[std::max(kTerms, 1)];
  Bits taps[std::max(kTerms, 1)];
  unroll<kTerms>([&](int i) TORCHPOOL_INLINE_LAMBDA {
    offsets[i] = terms[i].offset, taps[i] = splat<Bits>(terms[i].tap);
  });
  const auto reduce_window = [&](int64_t at) TORCHPOOL_INLINE_LAMBDA {
    if constexpr (kTerms > 0) {
      State states[kTerms];
      unroll<kTerms>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        states[i] = R::term(reader.read(loader, at + offsets[i]), taps[i]);
      });
      return merge_all<kTerms>(reduction, states);
    } else {
      const auto term = [&](const Term* it) TORCHPOOL_INLINE_LAMBDA {
        return R::term(reader.read(loader, at + it->offset), splat<Bits>(it->tap));
      };
      State state = count > 0 ? term(terms) : R::empty();
      const Term *it = terms + 1, *const end = terms + count;
      for (; it + 4 <= end; it += 4) {
        const State four[] = {term(it), term(it + 1), term(it + 2), term(it + 3)};
        state = reduction.merge(state, merge_all<4>(reduction, four));
      }
      for (; it < end; ++it) state = reduction.merge(state, term(it));
      return state;
    }
  };

  // About what a window adds to those before it; 8 terms are 2x2x2.
  constexpr int kLinesAhead = kTerms == 8 ? 4 : kTerms >= 4 ? 2 : 1;
  Lookahead source_ahead = s.pass->source_ahead, target_ahead = s.pass->target_ahead;
  for (int64_t p = 0; p < planes.count; ++p) {
    Shift at{s.source + p * planes.shift.source, s.target + p * planes.shift.target, s.tap};
    for (int64_t i = 0; i < loop.count; ++i, at += loop.shift) {
      const Bits tap = splat<Bits>(kTerms > 0 || count > 0 ? at.tap : 0);
      const auto reduce_vector = [&](int64_t c, int lanes) TORCHPOOL_INLINE_LAMBDA {
        if constexpr (R::kReadsTaps && kTerms == 1) {
          writer.write_lanes(at.target + c,
                             R::chosen(reader.read(loader, at.source + offsets[0] + c), taps[0]),
                             lanes);
        } else {
          writer.write(
              at.target + c, R::shifted(reduce_window(at.source + c), tap),
              by_channel ? writer.scale(divisor * load<typename R::Scale>(by_channel + c)) : scale,
              lanes);
        }
        kTerms > 0 ? source_ahead.advance<kLinesAhead>() : source_ahead.advance();
        target_ahead.advance<1>();
      };
      for_each_vector<R::kLanes>(channels, reduce_vector);
    }
  }
  s.pass->source_ahead = source_ahead, s.pass->target_ahead = target_ahead;
}

// Covers a pass with sweeps.
template <class R>
class DirectPass {
 public:
  void lay_out(const Pass& pass, bool is_planar) {
    is_planar_ = is_planar;
    // Transposed, the pattern of windows repeats with the stride.
    const SpanTable* const w = pass.table[kW];
    const int64_t period = w && w->mapping().transposed ? w->mapping().axis.stride : 1;
    segments_ = find_segments(pass.length[kW], period, [&](int64_t i, int64_t j) {
      std::optional<Shift> shift = pass.shift_between_pixels(i, j);
      // A sweep adds its shift to the taps that it writes, but not to those that it compares.
      if (shift && !R::kKeepsTaps && std::exchange(shift->tap, 0) != 0 && R::kReadsTaps)
        shift.reset();
      return shift;
    });
  }

  template <class Reader>
  void run(const Pass& pass, const Reader& reader, const Writer<R>& writer) const {
    const Term step = pass.step(kW);
    Term pixels[kMaxDirectTerms];
    // Small planes share a sweep. With channels, the order of memory matters more.
    const int64_t together = is_planar_ ? pass.planes : 1;
    for (int64_t plane = 0; plane < pass.planes; plane += together) {
      for (const Row& row : pass.rows) {
        for (const Segment& segment : segments_) {
          const Span span = pass.span(kW, segment.first);
          Sweep s{&pass, pixels};
          for (int r = 0; r < row.count; ++r) {
            for (int64_t j = 0; j < span.count; ++j) {
              pixels[s.count++] = {row.terms[r].offset + j * step.offset,
                                   row.terms[r].tap + span.tap + j * step.tap};
            }
          }
          s.source = plane * pass.source.plane + span.first * pass.source.axis[kW];
          s.target = plane * pass.target.plane + row.target + segment.first * pass.target.axis[kW];
          s.channels = pass.channels;
          s.divisor = row.divisor * pass.divisor(kW, segment.first);
          s.planes = {together, {pass.source.plane, pass.target.plane}};
          s.loop = segment.loop;
          // At stride 1, adjacent pixels make one run.
          if (s.loop.shift == Shift{s.channels, s.channels, 0} && !pass.channel_divisors) {
            s.channels *= std::exchange(s.loop.count, 1);
          }
          // A slice is fetched between short sweeps, so that the kernel need not know of it.
          const int64_t most =
              pass.slice_ahead.is_aimed() ? ceil_div(kSliceSweep, s.channels) : s.loop.count;
          for (int64_t left = s.loop.count; left > 0; left -= most) {
            s.loop.count = std::min(left, most);
            pass.slice_ahead.advance(s.loop.count);
            launch(s, reader, writer, std::make_integer_sequence<int, kUnrolled + 1>{});
            s.source += most * s.loop.shift.source, s.target += most * s.loop.shift.target;
            s.tap += most * s.loop.shift.tap;
          }
        }
      }
    }
  }

 private:
  static constexpr int kUnrolled = R::kIsCommon ? kMaxUnrolledTerms : 0;
  static constexpr int64_t kSliceSweep = 16 * R::kLanes;  // In targets.

  template <class Reader, int... kTerms>
  static void launch(const Sweep& s, const Reader& reader, const Writer<R>& writer,
                     std::integer_sequence<int, kTerms...>) {
    // Scratch has slack, but a run shorter than a vector could be read past a tensor's end.
    if constexpr (kIsTensor<Reader>) {
      if (s.channels < R::kLanes && s.count > 0 &&
          s.source + (s.planes.count - 1) * s.planes.shift.source +
                  (s.loop.count - 1) * s.loop.shift.source + s.terms[s.count - 1].offset +
                  R::kLanes >
              reader.end) {
        return sweep<0, Bounded>(s, reader, writer);
      }
      if (s.pass->channel_divisors != nullptr) return sweep<0, Contiguous>(s, reader, writer);
    }
    static constexpr void (*kKernels[])(const Sweep&, const Reader&,
                                        const Writer<R>&) = {sweep<kTerms, Contiguous>...};
    kKernels[s.count <= kUnrolled ? s.count : 0](s, reader, writer);
  }

  bool is_planar_ = false;
  std::vector<Segment> segments_;
};

}  // namespace torchpool::cpu
