// Lanes along the channels, for long windows that hardly overlap, such as global ones. A few pixels
// are taken at a time across all channels, so that memory is read in order.
#pragma once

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

template <class R, class Reader>
void reduce_blocked(const Pass& pass, const Reader reader, const Writer<R> writer) {
  constexpr int kBlock = 8;
  note_variant([] {});
  const int64_t channels = pass.channels;
  const Term step = pass.step(kW);
  const int64_t vectors = ceil_div(channels, R::kLanes);
  const bool is_unaimed = pass.source_ahead.step == 0;
  const std::unique_ptr<typename R::Total[]> totals(new typename R::Total[vectors]);
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (const Row& row : pass.rows) {
      for (int64_t x = 0; x < pass.length[kW]; ++x) {
        const Span span = pass.span(kW, x);
        const int64_t source = plane * pass.source.plane + span.first * pass.source.axis[kW];
        Term block[kBlock];
        int size = 0;
        bool is_empty = true;
        const auto merge = [&](auto kernel, int first, int count) {
          Lookahead& ahead = pass.source_ahead;
          if (is_unaimed) {
            // What follows these pixels in memory is then the best guess at what comes next.
            const auto* const end = reader.data + block[first + count - 1].offset + channels;
            ahead = {reinterpret_cast<uintptr_t>(end) + kLeadBytes / 4, R::kLanes * sizeof(*end)};
          }
          const int64_t step = count * ahead.step;
          kernel(writer.reduction, reader,
                 {std::exchange(ahead.next, ahead.next + step * vectors), step}, block + first,
                 channels, std::exchange(is_empty, false), totals.get());
        };
        for (int r = 0; r < row.count; ++r) {
          Term pixel{source + row.terms[r].offset, span.tap + row.terms[r].tap};
          for (int64_t j = 0; j < span.count;
               ++j, pixel.offset += step.offset, pixel.tap += step.tap) {
            block[size++] = pixel;
            if (size == kBlock) merge(merge_pixels<kBlock, R, Reader>, size = 0, kBlock);
          }
        }
        if (size >= 4) merge(merge_pixels<4, R, Reader>, 0, 4);
        for (int i = size / 4 * 4; i < size; ++i) merge(merge_pixels<1, R, Reader>, i, 1);

        const int64_t target = plane * pass.target.plane + row.target + x * pass.target.axis[kW];
        const auto divisor =
            splat<typename R::V>(R::kDivides ? row.divisor * pass.divisor(kW, x) : 1);
        const typename R::Total* total = totals.get();
        for_each_vector<R::kLanes>(channels, [&](int64_t c, int count) TORCHPOOL_INLINE_LAMBDA {
          writer.write(target + c, is_empty ? R::empty() : R::from_total(*total++),
                       writer.scale(divisor * channel_divisor<R>(pass, c)), count);
        });
      }
    }
  }
}

}  // namespace torchpool::cpu
