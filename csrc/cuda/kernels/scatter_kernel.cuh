// The kernel that adds each value of a tile at its tap, in shared memory. It reads a tap once,
// however large the windows are. Windows of one colour do not overlap, so taking the colours in
// turn needs no atomics and fixes the order of every sum.
#pragma once

#include "cuda/kernels/reductions.cuh"
#include "cuda/kernels/tile.cuh"
#include "cuda/plan/plan.h"

namespace torchpool::cuda {

// A value, and the byte in shared memory where its sum starts. That is 0 in an empty slot.
template <class T>
struct alignas(2 * sizeof(T)) Slot {
  Unsigned<sizeof(T)> destination;
  T value;
};

// One window along an axis: the digits of the taps that land in the tile, and the axis's share of
// the slot in which the window's value waits.
struct SlotEntry {
  uint32_t low;
  uint16_t high;
  uint16_t slot;
};
static_assert(sizeof(SlotEntry) == kTableEntryBytes);

// A byte tap is followed on all axes at once, through a table with a word for each tap. The word's
// upper half is the tap's distance among the sums. Its lower half has a field for each axis's
// digit, with a guard bit on top. Adding a window's `low` sets the guard unless the digit is too
// small, and subtracting from its `high` keeps the guard unless the digit is too large.
//
// For indices, `low` is the window's first position in the tile and `high` their number.
constexpr int kDistanceShift = 16;

struct ScatterAxis {
  BasicAxis<int> axis;
  int sources, targets, table;
  int entries;           // The last rounds may look past the sources, at windows that add nothing.
  Divider<int> radix;    // Of this axis's digit in a tap.
  uint32_t unit, guard;  // The lowest and the highest bit of the digit's field.
  Divider<int> run, colours;
  int colour_pitch, member_pitch;
  uint32_t target_pitch;  // Among the sums, in bytes.

  TORCHPOOL_DEVICE SharedArray<SlotEntry> windows() const { return SharedArray<SlotEntry>(table); }

  template <bool kIndexTaps>
  TORCHPOOL_DEVICE void fill_table(int first_source, int first_target) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < entries; i += blockDim.x) {
      int period = i;
      const int within_run = run.peel(period);
      const int colour = colours.peel(period);
      SlotEntry entry;
      entry.slot = colour * colour_pitch + (period * run.divisor() + within_run) * member_pitch;
      if constexpr (kIndexTaps) {
        const Window<int> window = axis.window(first_source + min(i, sources - 1));
        const int begin = i < sources ? window.first - first_target : targets;
        entry.low = max(begin, 0);
        entry.high =
            max(min(begin + (window.count - 1) * axis.dilation + 1, targets) - max(begin, 0), 0);
      } else {
        const int begin = i < sources ? axis.start(first_source + i) - first_target : targets;
        entry.low =
            (begin * target_pitch << kDistanceShift) + guard - axis.taps_before(-begin) * unit;
        entry.high = guard + (axis.taps_before(targets - begin) - 1) * unit;
      }
      windows().set(i, entry);
    }
  }
};

struct ScatterAxes {
  ScatterAxis axes[kAxes];
  int volume_pitch, volume_members;  // From one volume to the next, among the sums and the slots.
  uint32_t tap_count = 1, guards = 0;
  int rounds, colours = 1, members;
  int sums, slots, tap_table;

  ScatterAxes(const Geometry& g, const Tile& tile, const ScatterLayout& layout, int sum_part_bytes,
              int slot_parts)
      : volume_pitch(tile.targets[kChannels] * sum_part_bytes),
        volume_members(tile.sources[kChannels]),
        rounds(tile.rounds),
        members(layout.members),
        sums(layout.sums),
        slots(layout.slots),
        tap_table(layout.tap_table) {
    const Problem<int> p(g, /*transposed=*/true, /*with_taps=*/false);
    uint32_t unit = 1;
    for (int a = kW; a >= 0; --a) {
      const Colouring& colouring = layout.axes[a];
      const uint32_t radix = g.index_taps ? g.axes[a].input : g.axes[a].kernel;
      const int sources = tile.sources[kFirstAxis + a], its_rounds = a == kH ? rounds : 1;
      uint32_t guard = unit;
      while (!g.index_taps && guard <= radix * unit) guard *= 2;
      axes[a] = {p.axis(a),
                 sources,
                 tile.targets[kFirstAxis + a],
                 layout.tables[a],
                 ceil_div(sources, its_rounds) * its_rounds,
                 Divider<int>(radix),
                 unit,
                 guard,
                 Divider<int>(colouring.run),
                 Divider<int>(colouring.colours),
                 its_rounds > 1 ? 0 : colours * members * slot_parts,
                 volume_members,
                 static_cast<uint32_t>(volume_pitch)};
      volume_pitch *= axes[a].targets;
      volume_members *= colouring.members;
      colours *= colouring.colours / its_rounds;
      tap_count *= radix;
      guards |= guard;
      unit = 2 * guard;
    }
  }

  TORCHPOOL_DEVICE void fill_tap_table() const {
#pragma unroll 1
    for (int tap = threadIdx.x; tap <= kNoTap; tap += blockDim.x) {
      int rest = min(tap, static_cast<int>(tap_count));
      uint32_t word = 0;
#pragma unroll
      for (int a = kW; a >= 0; --a) {
        const uint32_t digit = a > 0 ? axes[a].radix.peel(rest) : rest;
        word += digit *
                ((axes[a].axis.dilation * axes[a].target_pitch << kDistanceShift) + axes[a].unit);
      }
      SharedArray<uint32_t>(tap_table).set(tap, word);
    }
  }

  // Where a tap leads from the `first` sum of its volume and channel, or 0 if not to this tile.
  TORCHPOOL_DEVICE uint32_t follow(uint8_t tap, uint32_t first, const SlotEntry (&windows)[kAxes],
                                   const Origin&) const {
    const uint32_t word = SharedArray<uint32_t>(tap_table)[tap];
    const uint32_t above =
        windows[0].low + windows[1].low + windows[2].low + (first << kDistanceShift) + word;
    const uint32_t below = windows[0].high + windows[1].high + windows[2].high - word;
    return (~(above & below) & guards ? 0 : above) >> kDistanceShift;
  }

  TORCHPOOL_DEVICE uint32_t follow(int64_t index, uint32_t first, const SlotEntry (&windows)[kAxes],
                                   const Origin& origin) const {
    bool inside = static_cast<uint64_t>(index) < tap_count;
    int rest = index & INT32_MAX;
#pragma unroll
    for (int a = kW; a >= 0; --a) {
      const uint32_t digit = a > 0 ? axes[a].radix.peel(rest) : rest;
      const uint32_t position = digit - origin.targets[a];
      inside &= position - windows[a].low < windows[a].high;
      first += position * axes[a].target_pitch;
    }
    return inside ? first : 0;
  }
};

// Loads the sources of one round, and follows their taps.
template <class T, class Tap, Access kAccess, int kLanes>
TORCHPOOL_DEVICE void fill_slots(const T* source, const Tap* taps,
                                 const Tiles<kAccess, kLanes>& tiles, const ScatterAxes& scatter,
                                 const Origin& origin, int round) {
  const SharedArray<Pack<Math<T>, kLanes>> sums(scatter.sums, tiles.targets.size());
  const SharedArray<Pack<Slot<T>, kLanes>> slots(scatter.slots, scatter.members);
  const auto position = [&](int point, int a) {
    const int coordinate = tiles.sources.coordinate(point, kFirstAxis + a);
    return a == kH ? coordinate * scatter.rounds + round : coordinate;
  };
  struct Fetched {
    Pack<T, kLanes> values;
    Pack<Tap, kLanes> taps;
  };
  const auto fetch = [&](int point) {
    const bool exists = position(point, kH) < scatter.axes[kH].sources;
    const auto where = tiles.source(origin, point, exists ? round : 0);
    return Fetched{where.load(source), where.load(taps)};
  };
  const auto put_in_slot = [&](int point, const Fetched& fetched) {
    const int volume = tiles.sources.coordinate(point, kVolumes);
    const int channel = tiles.sources.coordinate(point, kChannels);
    int slot = volume * scatter.volume_members + channel;
    SlotEntry windows[kAxes];
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      windows[a] = scatter.axes[a].windows()[position(point, a)];
      slot += windows[a].slot;
    }
    slots.set(slot, Pack<Slot<T>, kLanes>::generate([&](int lane) {
                const int first =
                    volume * scatter.volume_pitch + sums.place(channel, lane * sizeof(Math<T>));
                return Slot<T>{static_cast<Unsigned<sizeof(T)>>(
                                   scatter.follow(fetched.taps[lane], first, windows, origin)),
                               fetched.values[lane]};
              }));
  };
  constexpr int kBatch = kLanes == 1 ? 4 : (sizeof(Tap) > 1 ? 8 : 16) / kLanes;
  tiles.template for_each_source<kBatch>(blockDim.x, fetch, put_in_slot);
}

template <class T>
TORCHPOOL_DEVICE void add_slots(int slots, int colours, int per_colour) {
#pragma unroll 1
  for (int end = per_colour; end <= colours * per_colour; end += per_colour) {
#pragma unroll 1
    for (int i = end - per_colour + threadIdx.x; i < end; i += blockDim.x) {
      const Slot<T> slot = SharedArray<Slot<T>>(slots)[i];
      const SharedArray<Math<T>> sum(slot.destination);
      if (slot.destination != 0) sum.set(0, sum[0] + widen(slot.value));
    }
    __syncthreads();
  }
}

template <class T, class Tap, Access kAccess, int kLanes>
__global__ void __launch_bounds__(kBlock, 4)
    scatter_kernel(const T* source, const Tap* taps, T* result, const Tiles<kAccess, kLanes> tiles,
                   const ScatterAxes scatter) {
  constexpr bool kIndexTaps = sizeof(Tap) > 1;
  const int threads = blockDim.x;
  const SharedArray<Pack<Math<T>, kLanes>> sums(scatter.sums, tiles.targets.size());
  tiles.find_origin();
  // This clears the sums and the slots.
#pragma unroll 2
  for (int i = scatter.sums / kWideBytes + threadIdx.x; i < scatter.tap_table / kWideBytes;
       i += threads)
    shared_memory[i] = {};
  if constexpr (!kIndexTaps) scatter.fill_tap_table();
  __syncthreads();

  const Origin origin = tile_origin();
#pragma unroll
  for (int a = 0; a < kAxes; ++a)
    scatter.axes[a].template fill_table<kIndexTaps>(origin.sources[a], origin.targets[a]);
  __syncthreads();

#pragma unroll 1
  for (int round = 0; round < scatter.rounds; ++round) {
    fill_slots(source, taps, tiles, scatter, origin, round);
    __syncthreads();
    add_slots<T>(scatter.slots, scatter.colours, scatter.members * kLanes);
  }

#pragma unroll 1
  for (int point = threadIdx.x; point < tiles.targets.size(); point += threads) {
    tiles.store(origin, point, kW, 0, [&](const auto& target) {
      const auto totals = sums[point];
      target.where.store(result, narrow_each<T, kLanes>([&](int lane) { return totals[lane]; }));
    });
  }
}

template <Access kAccess, class T>
void launch_tiles(const Scatter<T>& op, const Plan& plan) {
  constexpr Traits kTraits = Scatter<T>::kTraits;
  constexpr int kLanes = kTraits.lanes(kAccess);
  const Geometry& g = plan.geometry;
  const ScatterLayout layout = scatter_layout(g, kTraits, plan.tile);
  const auto run = [&](auto* taps) {
    using Tap = std::remove_const_t<std::remove_pointer_t<decltype(taps)>>;
    launch(scatter_kernel<T, Tap, kAccess, kLanes>, tile_count(g, kTraits, plan.tile),
           layout.threads, layout.bytes, op.source, taps, op.result,
           Tiles<kAccess, kLanes>(g, plan.tile, /*transposed=*/true),
           ScatterAxes(g, plan.tile, layout, SharedArray<Pack<Math<T>, kLanes>>::kPartBytes,
                       SharedArray<Pack<Slot<T>, kLanes>>::kParts));
  };
  g.index_taps ? run(op.indices) : run(op.taps);
}

}  // namespace torchpool::cuda
