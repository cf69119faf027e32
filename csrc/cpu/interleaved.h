// Lanes along the channels: each target pixel merges whole runs of its window's pixels.
#pragma once

#include "cpu/access.h"
#include "cpu/pass.h"

namespace torchpool::cpu {

template <class R>
TORCHPOOL_INLINE typename R::V channel_divisor(const void* divisors, int64_t channel) {
  using V = typename R::V;
  if (!R::kDivides || divisors == nullptr) return splat<V>(1);
  return load<V>(static_cast<const typename R::Lane*>(divisors) + channel);
}

// `count` sources, `step` apart, in each of `rows` rows.
struct PixelWindow {
  const Term* rows;
  int row_count;
  Term first;
  int64_t count;
  Term step;
};

// Reduces a window that is not empty for kVectors adjacent vectors of channels.
template <class R, int kVectors, class Reader, class Loader, class Emit>
TORCHPOOL_INLINE void reduce_vectors(const Reader& reader, const Loader& loader,
                                     const PixelWindow& window, int64_t channel, const Emit& emit) {
  typename R::State states[kVectors];
  const auto term = [&](int64_t at, int64_t tap, int v) TORCHPOOL_INLINE_LAMBDA {
    return R::term(reader.read(loader, at + v * R::kLanes), splat<typename R::Bits>(tap));
  };
  const Term* row = window.rows;
  int64_t at = row->offset + window.first.offset + channel, tap = row->tap + window.first.tap;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) states[v] = term(at, tap, v);
  for (int64_t left = window.count;;) {
    if (--left > 0) {
      at += window.step.offset, tap += window.step.tap;
    } else {
      if (++row == window.rows + window.row_count) break;
      at = row->offset + window.first.offset + channel, tap = row->tap + window.first.tap;
      left = window.count;
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) states[v] = R::merge(states[v], term(at, tap, v));
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) emit(v, states[v]);
}

// Calls emit(vector, channel, count, state) for vectors that cover the channels.
template <class R, class Reader, class Emit>
TORCHPOOL_INLINE void reduce_pixel(const Reader& reader, const PixelWindow& window,
                                   int64_t channels, const Emit& emit) {
  constexpr int kUnroll = 4, kLanes = R::kLanes;
  int64_t vector = 0;
  for (; (vector + kUnroll) * kLanes <= channels; vector += kUnroll) {
    reduce_vectors<R, kUnroll>(reader, Contiguous{}, window, vector * kLanes,
                               [&](int v, auto state) TORCHPOOL_INLINE_LAMBDA {
                                 emit(vector + v, (vector + v) * kLanes, kLanes, state);
                               });
  }
  for_each_vector<kLanes>(vector * kLanes, channels,
                          [&](int64_t channel, int count) TORCHPOOL_INLINE_LAMBDA {
                            reduce_vectors<R, 1>(reader, Bounded{{}, reader.end}, window, channel,
                                                 [&](int, auto state) TORCHPOOL_INLINE_LAMBDA {
                                                   emit(vector++, channel, count, state);
                                                 });
                          });
}

// Calls reduce(window, write) for each target pixel whose window is not empty.
template <class R, class Reduce>
TORCHPOOL_INLINE void for_each_pixel(const Pass& pass, const Writer<R>& writer,
                                     const Reduce& reduce) {
  const int64_t channels = pass.channels, width = pass.length[2];
  const int64_t source_pitch = pass.source.axis[2], target_pitch = pass.target.axis[2];
  const void* const channel_divisors = pass.channel_divisors;
  const Term step = pass.step(2);
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    const int64_t source = plane * pass.source.plane, target = plane * pass.target.plane;
    for (const Row row : pass.rows) {
      for (int64_t x = 0; x < width; ++x) {
        const Span span = pass.span(2, x);
        const int64_t pixel = target + row.target + x * target_pitch;
        const auto divisor =
            splat<typename R::V>(R::kDivides ? row.divisor * pass.divisor(2, x) : 1);
        const auto write = [&](int64_t, int64_t channel, int count,
                               typename R::State state) TORCHPOOL_INLINE_LAMBDA {
          writer.write(pixel + channel, state,
                       divisor * channel_divisor<R>(channel_divisors, channel), count);
        };
        if (__builtin_expect(row.count == 0 || span.count == 0, false)) {
          for_each_vector<R::kLanes>(0, channels, [&](int64_t channel, int count) {
            write(0, channel, count, R::empty());
          });
        } else {
          const Term first{source + span.first * source_pitch, span.tap};
          reduce(PixelWindow{row.terms, row.count, first, span.count, step}, write);
        }
      }
    }
  }
}

template <class R, class Reader>
void reduce_direct(const Pass& pass, const Reader reader, const Writer<R> writer) {
  const int64_t channels = pass.channels;
  for_each_pixel(pass, writer,
                 [&](const PixelWindow& window, const auto& write)
                     TORCHPOOL_INLINE_LAMBDA { reduce_pixel<R>(reader, window, channels, write); });
}

// Takes a few pixels at a time across all channels, so that memory is read in order.
template <class R, class Reader>
void reduce_blocked(const Pass& pass, const Reader reader, const Writer<R> writer) {
  constexpr int kBlock = 8;
  const int64_t channels = pass.channels;
  const std::unique_ptr<typename R::Total[]> totals(
      new typename R::Total[ceil_div(channels, R::kLanes)]);
  for_each_pixel(pass, writer, [&](const PixelWindow& window, const auto& write) {
    Term block[kBlock];
    int row = 0;
    int64_t j = 0;
    for (bool is_first = true; row < window.row_count; is_first = false) {
      int size = 0;
      for (; size < kBlock && row < window.row_count; ++size) {
        block[size] = {window.rows[row].offset + j * window.step.offset,
                       window.rows[row].tap + j * window.step.tap};
        if (++j == window.count) j = 0, ++row;
      }
      reduce_pixel<R>(reader, {block, size, window.first, 1, {}}, channels,
                      [&](int64_t vector, int64_t, int, auto state) TORCHPOOL_INLINE_LAMBDA {
                        const auto part = R::to_total(state);
                        totals[vector] = is_first ? part : R::merge(totals[vector], part);
                      });
    }
    int64_t vector = 0;
    for_each_vector<R::kLanes>(0, channels, [&](int64_t channel, int count) {
      write(vector, channel, count, R::from_total(totals[vector]));
      ++vector;
    });
  });
}

}  // namespace torchpool::cpu
