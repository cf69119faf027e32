// Order statistics of a tile. The block sorts the tile's sources once, which gives each a rank. A
// thread then sorts a window just by setting the bit of each tap's rank.
#pragma once

#include "cuda/kernels/order.cuh"
#include "cuda/plan/ranked_tile.h"

namespace torchpool::cuda {

// The present taps of a window, of which there is at least one, in ascending order.
template <class Bits>
struct SortedWindow {
  const Bits* keys;       // By rank.
  const uint32_t* words;  // A bit for each rank that the window has.
  int pitch;              // Of the words.
  int count;

  TORCHPOOL_DEVICE Bits at(int place) const {
    int w = 0;
    uint32_t word;
    for (; place >= __popc(word = words[w * pitch]); ++w) place -= __popc(word);
    for (; place > 0; --place) word &= word - 1;
    return keys[w * 32 + __ffs(word) - 1];
  }

  template <class F>
  TORCHPOOL_DEVICE void for_each(const F& visit) const {
    for (int w = 0, left = count; left > 0; ++w) {
      for (uint32_t word = words[w * pitch]; word != 0; word &= word - 1, --left) {
        visit(keys[w * 32 + __ffs(word) - 1]);
      }
    }
  }
};

// Between a place in a box and its row-major number.
class Numbering {
 public:
  explicit Numbering(const int (&sides)[kAxes]) : columns_(sides[2]), rows_(sides[1]) {}

  TORCHPOOL_DEVICE Point point(int number) const {
    const int column = columns_.peel(number), row = rows_.peel(number);
    return {{number, row, column}};
  }

 private:
  Divider<int> columns_, rows_;
};

template <class Bits>
struct SharedTile {
  static constexpr int kPerThread = RankedTile::kSourcesPerThread;

  const RankedTile& tile;
  Bits* const keys = reinterpret_cast<Bits*>(shared_memory);  // By rank.
  // Of each source. Until the sources are sorted, that is its own number.
  uint16_t* const ranks = reinterpret_cast<uint16_t*>(keys + tile.key_count());
  uint32_t* const sets = reinterpret_cast<uint32_t*>(ranks + tile.capacity);
  // In place of a rank.
  const int absent = tile.capacity, nan = absent + 1;

  TORCHPOOL_DEVICE static int source(int i) { return i * blockDim.x + threadIdx.x; }

  TORCHPOOL_DEVICE void load(const OrderJob<int>& job, const Numbering& sources,
                             const Boxes::Corner& corner, Bits (&own)[kPerThread]) const {
    bool is_present[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const Point place = sources.point(source(i));
      uint32_t offset = corner.source;
      bool is_real = place.on[0] < tile.sides[0];
#pragma unroll
      for (int a = 0; a < kAxes; ++a) {
        const Dimension<int>& axis = job.p.axis(a);
        const uint32_t position =
            axis.start(corner.at.on[a]) + static_cast<uint32_t>(place.on[a]) * axis.dilation;
        is_real &= position < static_cast<uint32_t>(axis.input);
        offset += position * axis.source_pitch;
      }
      is_present[i] = is_real && job.mask.load<1, int>(offset);
      own[i] =
          is_present[i] ? static_cast<const Bits*>(job.input)[offset] : job.order.empty<Bits>();
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      keys[source(i)] = own[i] = job.order.key(own[i]);
      ranks[source(i)] = !is_present[i] ? absent : job.order.is_nan_key(own[i]) ? nan : source(i);
    }
    if (threadIdx.x == 0) keys[absent] = keys[nan] = kHighestKey<Bits>;
    __syncthreads();
  }

  TORCHPOOL_DEVICE Bits key_at(uint32_t cursor, int ahead) const {
    return *reinterpret_cast<const Bits*>(reinterpret_cast<const char*>(keys + ahead) + cursor);
  }

  // Merges runs in pairs: each key counts those of the other run that go before it.
  TORCHPOOL_DEVICE void sort(const Bits (&own)[kPerThread]) const {
    int places[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) places[i] = source(i);
#pragma unroll 1
    for (int run = 1; run < tile.capacity; run *= 2) {
      uint32_t cursors[kPerThread];  // In bytes, so that a step needs no multiplication.
      Bits bounds[kPerThread];       // Equal keys of the left run go first.
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        cursors[i] = ((places[i] ^ run) & -run) * sizeof(Bits);
        bounds[i] = places[i] & run ? own[i] : own[i] - 1;
      }
#pragma unroll 1
      for (int step = run / 2; step > 0; step /= 2) {
#pragma unroll
        for (int i = 0; i < kPerThread; ++i) {
          if (key_at(cursors[i], step - 1) <= bounds[i]) cursors[i] += step * sizeof(Bits);
        }
      }
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int before =
            (cursors[i] / sizeof(Bits) & (run - 1)) + (key_at(cursors[i], 0) <= bounds[i]);
        if (bounds[i] <= own[i]) places[i] = (places[i] & ~run) + before;  // Unless it wrapped.
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) keys[places[i]] = own[i];
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (ranks[source(i)] < absent) ranks[source(i)] = places[i];
    }
    __syncthreads();
  }
};

template <class Statistic, class Bits>
struct TileWindow {
  static constexpr bool kHasTaps = Statistic::kHasTaps;

  const OrderJob<int>& job;
  const SharedTile<Bits>& shared;
  const Numbering& sources;
  Point at;   // Of its result.
  int start;  // Its first source. A tap's number is how far its source lies from that.

  TORCHPOOL_DEVICE int tap(int number) const {
    const Point in_kernel = sources.point(number);
    int tap = 0;
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      const Dimension<int>& axis = job.p.axis(a);
      const int position = axis.start(at.on[a]) + in_kernel.on[a] * axis.dilation;
      tap += (axis.index_taps ? position : in_kernel.on[a]) * axis.tap_pitch;
    }
    return tap;
  }

  // Visits what `table` holds for the source of each tap.
  template <class T, class F>
  TORCHPOOL_DEVICE void for_each_in(const T* table, const F& visit) const {
#pragma unroll 1
    for (int r = 0; r < shared.tile.run_count; ++r) {
      const auto [first, length] = shared.tile.runs[r];
      const T* const run = table + start + first;
#pragma unroll 4
      for (int i = 0; i < length; ++i) visit(run[i], first + i);
    }
  }

  template <class F>
  TORCHPOOL_DEVICE void for_each(const F& visit) const {
    for_each_in(shared.ranks, [&](int rank, int number) {
      const Bits key = shared.keys[rank];
      if (rank != shared.absent) visit(key, number);
    });
  }

  // Of a tile that is not sorted.
  TORCHPOOL_DEVICE Bits largest() const {
    Bits largest = 0;
    for_each_in(shared.keys, [&](Bits key, int) { largest = key > largest ? key : largest; });
    return largest;
  }

  TORCHPOOL_DEVICE Bits select(const Statistic& statistic) const {
    const int pitch = shared.tile.selectors, last = shared.tile.set_words() - 1;
    uint32_t* const words = shared.sets + threadIdx.x;
    for (int w = 0; w <= last; ++w) words[w * pitch] = 0;
    // No other thread has these words, but an atomic is one instruction, and is not waited for.
    for_each_in(shared.ranks,
                [&](uint32_t rank, int) { atomicOr(words + rank / 32 * pitch, 1u << rank % 32); });
    const uint32_t notes = words[last * pitch];
    if (notes >> (shared.nan - shared.absent)) return kHighestKey<Bits>;
    int count = shared.tile.taps;
    if (notes != 0) {
      count = 0;
      for (int w = 0; w < last; ++w) count += __popc(words[w * pitch]);
    }
    if (count == 0) return job.empty_key<Bits>();
    return statistic.of_sorted(SortedWindow<Bits>{shared.keys, words, pitch, count});
  }
};

template <class Statistic, class Bits>
__global__ void __launch_bounds__(RankedTile::kMaxThreads, 1)
    ranked_kernel(const Statistic statistic, const __grid_constant__ OrderJob<int> job,
                  const Boxes boxes, const Numbering sources, const Numbering results,
                  const __grid_constant__ RankedTile tile) {
  const Boxes::Corner corner = boxes.corner(job.p, blockIdx.x);
  const SharedTile<Bits> shared{tile};
  Bits own[RankedTile::kSourcesPerThread];
  shared.load(job, sources, corner, own);
  if (tile.is_sorted) shared.sort(own);
  if (threadIdx.x >= tile.selectors) return;

  const int count = tile.counts[0] * tile.counts[1] * tile.counts[2];
#pragma unroll 1
  for (int number = threadIdx.x; number < count; number += tile.selectors) {
    const Point place = results.point(number);
    Point at;
    uint32_t result = corner.result;
    int start = 0;
    bool exists = true;
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      const Dimension<int>& axis = job.p.axis(a);
      const int distance = place.on[a] * axis.cover_step;
      at.on[a] = corner.at.on[a] + distance;
      exists &= at.on[a] < axis.output;
      result += distance * axis.result_pitch;
      start = start * tile.sides[a] + place.on[a] * axis.cover_tap_step;
    }
    if (!exists) continue;
    const TileWindow<Statistic, Bits> window{job, shared, sources, at, start};
    const Bits key = tile.is_sorted ? window.select(statistic) : window.largest();
    job.store(result, key, window);
  }
}

template <class Bits, class Statistic>
void launch_ranked(const Statistic& statistic, const OrderJob<int>& job, const Geometry& g,
                   const RankedTile& tile) {
  const Boxes boxes(g, tile.counts);
  launch(ranked_kernel<Statistic, Bits>, boxes.count, tile.threads(),
         tile.shared_bytes(sizeof(Bits)), statistic, job, boxes, Numbering(tile.sides),
         Numbering(tile.counts), tile);
}

}  // namespace torchpool::cuda
