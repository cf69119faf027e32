// Lanes along the channels, for long windows that hardly overlap, such as global ones. A few pixels
// are taken at a time across all channels, so that memory is read in order.
#pragma once

#include "cpu/parallel.h"
#include "cpu/passes/direct.h"

namespace torchpool::cpu {

// Merges kPixels pixels into the total of each vector of channels, or starts the totals.
template <int kPixels, class R, class Reader>
__attribute__((noinline)) void merge_pixels(const R& reduction, const Reader reader,
                                            Lookahead ahead, const Term* pixels, int64_t channels,
                                            bool is_first, typename R::Total* total) {
  int64_t offsets[kPixels];
  typename R::Bits taps[kPixels];
  unroll<kPixels>([&](int i) TORCHPOOL_INLINE_LAMBDA {
    offsets[i] = pixels[i].offset;
    taps[i] = splat<typename R::Bits>(pixels[i].tap);
  });
  const auto merge = [&](const auto& loader, int64_t channel) TORCHPOOL_INLINE_LAMBDA {
    typename R::State terms[kPixels];
    unroll<kPixels>([&](int i) TORCHPOOL_INLINE_LAMBDA {
      terms[i] = R::term(reader.read(loader, offsets[i] + channel), taps[i]);
    });
    const auto part = R::to_total(merge_all<kPixels>(reduction, terms));
    *total = is_first ? part : R::merge(*total, part);
    ++total;
    ahead.advance<(kPixels + 1) / 2>();
  };
  if (channels < R::kLanes) return merge(Bounded{reader.end}, 0);
  for_each_vector<R::kLanes>(channels, [&](int64_t channel, int) TORCHPOOL_INLINE_LAMBDA {
    merge(Contiguous{}, channel);
  });
}

// The sources of one target: the same span of pixels in each of a row's terms.
struct BlockedWindow {
  const Term* rows;
  int64_t width;
  Term first, step;
};

// Sets the totals to those of the window's pixels [begin, end), which are at least one.
template <class R, class Reader>
void total_pixels(const R& reduction, const Reader& reader, const BlockedWindow& window,
                  int64_t begin, int64_t end, int64_t channels, Lookahead& ahead,
                  SliceLookahead& slice_ahead, typename R::Total* totals) {
  constexpr int kBlock = 8;
  const int64_t vectors = ceil_div(channels, R::kLanes);
  const bool is_unaimed = ahead.step == 0 && !slice_ahead.is_aimed();
  Term block[kBlock];
  int size = 0;
  bool is_first = true;
  const auto merge = [&](auto kernel, int first, int count) {
    slice_ahead.advance(count);
    Lookahead own{ahead.next, count * ahead.step};
    ahead.next += own.step * vectors;
    if (is_unaimed) {
      // What follows these pixels in memory is then the best guess at what comes next.
      const auto* const next = reader.data + block[first + count - 1].offset + channels;
      own = {reinterpret_cast<uintptr_t>(next) + kLeadBytes / 4,
             count * R::kLanes * static_cast<int64_t>(sizeof(*next))};
    }
    kernel(reduction, reader, own, block + first, channels, std::exchange(is_first, false), totals);
  };
  const Term step = window.step;
  const Term* row = window.rows + (begin > 0 ? begin / window.width : 0);
  for (int64_t x = begin > 0 ? begin % window.width : 0; begin < end; ++row, x = 0) {
    Term pixel{window.first.offset + row->offset + x * step.offset,
               window.first.tap + row->tap + x * step.tap};
    for (const int64_t row_end = std::min(end, begin + window.width - x); begin < row_end;
         ++begin, pixel.offset += step.offset, pixel.tap += step.tap) {
      block[size++] = pixel;
      if (size == kBlock) merge(merge_pixels<kBlock, R, Reader>, size = 0, kBlock);
    }
  }
  if (size >= 4) merge(merge_pixels<4, R, Reader>, 0, 4);
  for (int i = size / 4 * 4; i < size; ++i) merge(merge_pixels<1, R, Reader>, i, 1);
}

// How many parts threads should cut a window into. Each is worth its own totals and a wake-up.
inline int64_t count_parts(int64_t pixels, int64_t channels) {
  constexpr int64_t kLeastPixels = 64, kMostParts = 32;
  return std::min({pixels / kLeastPixels, pixels * channels / (2 * kParallelElements), kMostParts});
}

template <class R, class Reader>
void total_in_parts(const R& reduction, const Reader& reader, const BlockedWindow& window,
                    int64_t pixels, int64_t channels, typename R::Total* totals) {
  if constexpr (kIsTensor<Reader>) note_variant([] {});
  const int64_t count = count_parts(pixels, channels), vectors = ceil_div(channels, R::kLanes);
  const std::unique_ptr<typename R::Total[]> parts(new typename R::Total[count * vectors]);
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    Lookahead unaimed;
    SliceLookahead unaimed_slice;
    for (int64_t i = begin; i < end; ++i) {
      total_pixels(reduction, reader, window, pixels * i / count, pixels * (i + 1) / count,
                   channels, unaimed, unaimed_slice, &parts[i * vectors]);
    }
  });
  std::copy_n(parts.get(), vectors, totals);
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t v = 0; v < vectors; ++v) totals[v] = R::merge(totals[v], parts[i * vectors + v]);
  }
}

template <class R, class Reader>
void reduce_blocked(const Pass& pass, const Reader reader, const Writer<R> writer) {
  note_variant([] {});
  const int64_t channels = pass.channels;
  const Term step = pass.step(kW);
  const std::unique_ptr<typename R::Total[]> totals(
      new typename R::Total[ceil_div(channels, R::kLanes)]);
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (const Row& row : pass.rows) {
      for (int64_t x = 0; x < pass.length[kW]; ++x) {
        const Span span = pass.span(kW, x);
        const int64_t source = plane * pass.source.plane + span.first * pass.source.axis[kW];
        const BlockedWindow window{row.terms, span.count, {source, span.tap}, step};
        const int64_t pixels = row.count * span.count;
        if (pass.is_only_tile && count_parts(pixels, channels) > 1) {
          total_in_parts(writer.reduction, reader, window, pixels, channels, totals.get());
        } else if (pixels > 0) {
          total_pixels(writer.reduction, reader, window, 0, pixels, channels, pass.source_ahead,
                       pass.slice_ahead, totals.get());
        }

        const int64_t target = plane * pass.target.plane + row.target + x * pass.target.axis[kW];
        const auto divisor =
            splat<typename R::V>(R::kDivides ? row.divisor * pass.divisor(kW, x) : 1);
        const typename R::Total* total = totals.get();
        for_each_vector<R::kLanes>(channels, [&](int64_t c, int count) TORCHPOOL_INLINE_LAMBDA {
          writer.write(target + c, pixels == 0 ? R::empty() : R::from_total(*total++),
                       writer.scale(divisor * channel_divisor<R>(pass, c)), count);
        });
      }
    }
  }
}

}  // namespace torchpool::cpu
