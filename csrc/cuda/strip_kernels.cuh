// The two kernels that run strips: straight from global memory, or through a tile.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/strips.cuh"

namespace torchpool::cuda {

template <class Op, class Walker, int kLanes>
constexpr int kResidentBlocks = Walker::resident_blocks(Op::kTraits, kLanes);

template <class Op, class Walker>
constexpr int kScratchBytes = Walker::scratch_bytes(Op::kTraits);

// Adjacent threads take adjacent channels, then adjacent columns.
template <class Op, class Walker, int kLanes>
__global__ void __launch_bounds__(kStripBlock, kResidentBlocks<Op, Walker, kLanes>)
    direct_kernel(const Op op, const Problem<int> problem, int items) {
  const Problem<int> p = problem.assuming_rank<Walker::kRank>();
  const int item = blockIdx.x * kStripBlock + threadIdx.x;
  if (item < items) Walker::template run<kLanes>(op, p, p.place<kLanes>(item));
}

// Takes room for a copy of `count` elements that lies as they do relative to 16-byte boundaries.
template <class T>
TORCHPOOL_DEVICE T* reserve_like(const T* global, int count, int& used_packs) {
  const int lead = reinterpret_cast<uintptr_t>(global) % kWideBytes;
  char* const start = reinterpret_cast<char*>(shared_memory + used_packs) + lead;
  used_packs += ceil_div<unsigned>(lead + count * sizeof(T), kWideBytes);
  return reinterpret_cast<T*>(start);
}

// The block copies between buffers that lie alike. Loads into shared memory are asynchronous.
template <bool kToShared, class T>
TORCHPOOL_DEVICE void copy(T* to, const T* from, int count) {
  constexpr int kLanes = kWideBytes / sizeof(T);
  const int thread = threadIdx.x;
  const int head = min(elements_to_boundary(kToShared ? from : to), count);
  const int tail = count - static_cast<unsigned>(count - head) % kLanes;
#pragma unroll 1
  for (int i = head + thread * kLanes; i < tail; i += kStripBlock * kLanes) {
    if (kToShared) {
      __pipeline_memcpy_async(to + i, from + i, kWideBytes);
    } else {
      Pack<T, kLanes>::load(from + i).store(to + i);
    }
  }
  const int edge = thread < head ? thread : tail + thread - head;
  if (edge < count) to[edge] = from[edge];
}

template <class T>
TORCHPOOL_DEVICE const T* stage(const T* global, int count, int& used_packs) {
  T* const shared = reserve_like(global, count, used_packs);
  copy<true>(shared, global, count);
  return shared;
}

// A Tiling, with the axis that it cuts.
struct Tiles {
  Dimension<int> axis;
  Divider<int> bands;
  int band, shift, volumes, items;
  int outer;
};

// A tile is one run of memory however narrow or odd its rows are, so all of its accesses are wide.
template <class Op, class Walker>
__global__ void __launch_bounds__(kStripBlock, kResidentBlocks<Op, Walker, 1>)
    tile_kernel(Op global, const Problem<int> problem, const Tiles tiles) {
  const Problem<int> p = problem.assuming_planar().assuming_rank<Walker::kRank>();
  constexpr bool kTransposed = Op::kTransposed;
  const Dimension<int>& axis = tiles.axis;
  int group = blockIdx.x;
  const int band = tiles.bands.peel(group);
  const int volume = group * tiles.volumes;
  const int more_volumes = min(tiles.volumes, tiles.outer - volume) - 1;
  const int top = band * tiles.band - tiles.shift;
  const Interval<int> strips{top, top + tiles.band};
  const Interval<int> results{max(strips.begin, 0), min(strips.end, axis.targets(kTransposed))};
  const Interval<int> sources = axis.hull<kTransposed>(Walker::kReadsWholeStrip ? strips : results);
  const int source_start = volume * p.source_size + sources.begin * axis.source_pitch;
  const int result_start = volume * p.result_size + results.begin * axis.result_pitch;
  const int source_count =
      more_volumes * p.source_size + (sources.end - sources.begin) * axis.source_pitch;
  const int result_count =
      more_volumes * p.result_size + (results.end - results.begin) * axis.result_pitch;

  global.advance(source_start, result_start);
  const int tap_count = global.taps == nullptr ? 0 : kTransposed ? source_count : result_count;
  int used_packs = kScratchBytes<Op, Walker> / kWideBytes;
  Op local = global;
  local.source = stage(global.source, source_count, used_packs);
  local.result = reserve_like(global.result, result_count, used_packs);
  if constexpr (Op::kReadsTaps) local.taps = stage(global.taps, tap_count, used_packs);
  if constexpr (Op::kWritesTaps) local.taps = reserve_like(global.taps, tap_count, used_packs);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();

  const int first = volume * p.items_per_volume() + band * tiles.items;
  const int end = min(first + tiles.items, (volume + more_volumes + 1) * p.items_per_volume());
#pragma unroll 1
  for (int item = first + threadIdx.x; item < end; item += kStripBlock) {
    Place<int> at = p.place<1>(item);
    at.source -= source_start;
    at.result -= result_start;
    Walker::template run<1>(local, p, at);
  }
  __syncthreads();

  copy<false>(global.result, local.result, result_count);
  if constexpr (Op::kWritesTaps) copy<false>(global.taps, local.taps, tap_count);
}

// Neither grid nears the limit: each block has a result of its own, and their offsets fit int32.
template <class Walker, Access kAccess, class Op>
void launch_strips(const Op& op, const Plan& plan, int outer) {
  constexpr int kLanes = kAccess == Access::Channels ? Op::kTraits.lanes() : 1;
  constexpr int kScratch = kScratchBytes<Op, Walker>;
  const Problem<int> p(plan.geometry, Op::kTransposed, Op::kReadsTaps || Op::kWritesTaps,
                       plan.strips);
  if constexpr (kAccess == Access::Tile) {
    const Tiling& t = plan.tiling;
    const Dimension<int> axes[] = {p.d, p.h, p.w};
    const Tiles tiles{axes[t.axis], Divider<int>(t.bands),
                      t.band,       t.axis == 1 ? plan.strips.shift : 0,
                      t.volumes,    t.items,
                      outer};
    launch(tile_kernel<Op, Walker>, ceil_div(outer, t.volumes) * t.bands, kStripBlock,
           kScratch + t.bytes, op, p, tiles);
  } else {
    const int items = outer * p.items_per_volume();
    launch(direct_kernel<Op, Walker, kLanes>, ceil_div(items, kStripBlock), kStripBlock, kScratch,
           op, p, items);
  }
}

}  // namespace torchpool::cuda
