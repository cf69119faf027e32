// The kernel in which a team of threads makes each result. A team that spans several blocks leaves
// a partial result for each, and the same kernel is launched again to merge those.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/partial.cuh"
#include "cuda/plan/plan.h"

namespace torchpool::cuda {

template <class Partial>
struct Relay {
  const Partial* from = nullptr;  // Read in place of the source, if set.
  int64_t from_parts = 0;
  Partial* to = nullptr;  // Written in place of the result, if set.
};

template <class Op, class Int>
TORCHPOOL_DEVICE LabelOf<Op, Int> label_of(const Op& op, const Dimension<Int>& axis,
                                           const Range<Int>& range, Int i) {
  const Int tap = range.tap + i * range.tap_step;
  if constexpr (Op::kWeighsTaps) {
    return {0, op.tap_weight(axis, tap)};
  } else {
    return {tap, op.weight(axis, range.first + i * range.step)};
  }
}

template <class Int, class Weight>
TORCHPOOL_DEVICE Label<Int, Weight> operator+(Label<Int, Weight> a, Label<Int, Weight> b) {
  return {a.tap + b.tap, a.weight * b.weight};
}

// Reduces the elements of `range` in the row that starts at `offset`.
template <int kLanes, class Op, class Int>
TORCHPOOL_DEVICE Partial<Op, Int, kLanes> reduce_row(const Op& op, const Dimension<Int>& w,
                                                     Int offset, const Range<Int>& range,
                                                     LabelOf<Op, Int> row) {
  auto total = Partial<Op, Int, kLanes>::identity();
#pragma unroll(!Op::kTransposed ? 4 : kLanes > 1 ? 2 : 1)
  for (Int i = 0; i < range.count; ++i) {
    const Int at = offset + (range.first + i * range.step) * w.source_pitch;
    const auto loaded = op.template load<kLanes>(at);
    const auto column = label_of(op, w, range, i);
    if (Op::kWeighsTaps && column.weight == 0) continue;
    total = total.then(op, total.of(op, loaded, column, row));
  }
  return total;
}

// Appends what `row(offset, label)` gives for each row of a box, in the volume at `offset`.
template <class Partial, class Op, class Int, class Row>
TORCHPOOL_DEVICE Partial append_rows(Partial total, const Op& op, const Problem<Int>& p, Int offset,
                                     const Box<Int>& box, const Row& row) {
  if (box.h.count == 0 || box.w.count == 0) return total;
#pragma unroll 1
  for (Int i = 0; i < box.d.count; ++i) {
    const Int slice = offset + (box.d.first + i * box.d.step) * p.d.source_pitch;
    const auto slice_label = label_of(op, p.d, box.d, i);
#pragma unroll 1
    for (Int j = 0; j < box.h.count; ++j) {
      const auto label = slice_label + label_of(op, p.h, box.h, j);
      if (Op::kWeighsTaps && label.weight == 0) continue;
      const Int start = slice + (box.h.first + j * box.h.step) * p.h.source_pitch;
      total = total.then(op, row(start, label).lifted(label));
    }
  }
  return total;
}

// One thread's share of a dense row: single elements up to a boundary, packs, then the remainder.
template <class Op, class Int>
TORCHPOOL_DEVICE Partial<Op, Int, 1> reduce_dense_row(const Op& op, Int offset,
                                                      const Range<Int>& range, Int thread,
                                                      int bits) {
  constexpr int kLanes = Op::kTraits.lanes(Access::Row);
  const Int start = offset + range.first, threads = Int{1} << bits;
  const Int head = min(elements_to_boundary(op.source + start), range.count);
  const Int tail = range.count - (range.count - head) % kLanes;
  const auto term = [&](const auto& pack, int lane, Int i) {
    return op.term(pack, lane, LabelOf<Op, Int>{range.tap + i + lane}, {});
  };
  auto total = Op::template identity<Int>();
  const auto add_singles = [&](Int begin, Int end) {
#pragma unroll 1
    for (Int i = begin + thread; i < end; i += threads) {
      total = op.append(total, term(op.template load<1>(start + i), 0, i));
    }
  };
  add_singles(0, head);
  const Range<Int> packs = Range<Int>{head, (tail - head) / kLanes, kLanes}.share(thread, bits);
#pragma unroll 4
  for (Int k = 0; k < packs.count; ++k) {
    const Int i = packs.first + k * packs.step;
    const auto pack = op.template load<kLanes>(start + i);
    auto part = term(pack, 0, i);
#pragma unroll
    for (int lane = 1; lane < kLanes; ++lane) part = op.append(part, term(pack, lane, i));
    total = op.append(total, part);
  }
  add_singles(tail, range.count);
  return {{total}};
}

// The value held by the thread whose index differs from this one's by `bit`. Every thread of the
// block must call it.
template <class T>
TORCHPOOL_DEVICE T exchange(T value, int bit) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  if (bit < kWarp) {
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(~0u, word, bit);
  } else {
    auto* const slots = reinterpret_cast<uint32_t (*)[kBlock]>(shared_memory);
#pragma unroll
    for (size_t i = 0; i < sizeof(T) / 4; ++i) slots[i][threadIdx.x] = words[i];
    __syncthreads();
#pragma unroll
    for (size_t i = 0; i < sizeof(T) / 4; ++i) words[i] = slots[i][threadIdx.x ^ bit];
    __syncthreads();
  }
  memcpy(&value, words, sizeof(T));
  return value;
}

// From its lowest bit up, a thread's place in the grid is: its neighbour number, its member number
// within the block, the rest of its item number, and (lowest in the block number) its team's part.
template <class Op, class Int, int kLanes, bool kDenseRows>
__global__ void __launch_bounds__(kBlock,
                                  kLanes > 1 || sizeof(Int) > 4 || Op::kTraits.merge_cost > 0 ? 2
                                                                                              : 4)
    team_kernel(const Op op, const Problem<Int> p, Int items, const Team team, int64_t blocks,
                const Relay<Partial<Op, Int, kLanes>> relay) {
  using Partial = Partial<Op, Int, kLanes>;
  constexpr bool kTransposed = Op::kTransposed;
  const auto low = [](auto value, int bits) { return value & ((decltype(value){1} << bits) - 1); };
  const int thread = threadIdx.x, near_bits = team.neighbour_bits, own_bits = team.bits_in_block();
  const int local_member = low(thread >> near_bits, own_bits);
  const int local_item = (thread >> (near_bits + own_bits) << near_bits) + low(thread, near_bits);

#pragma unroll 1
  for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    const Int part = low(block, team.block_bits());
    const Int item = (block >> team.block_bits() << (kBlockBits - own_bits)) + local_item;
    const Int member = (part << own_bits) + local_member;
    const bool active = item < items;
    const Place<Int> at = p.place(active ? item * kLanes : 0);
    const Box<Int> box{p.d.template range<kTransposed>(at.d), p.h.template range<kTransposed>(at.h),
                       p.w.template range<kTransposed>(at.w)};

    // If no element beats the identity, the first one has won.
    const bool empty = box.d.count == 0 || box.h.count == 0 || box.w.count == 0;
    Partial total =
        Partial::identity().lifted({empty ? Int{kNoIndex} : box.d.tap + box.h.tap + box.w.tap});
    if (active && relay.from != nullptr) {
#pragma unroll 1
      for (int64_t i = member; i < relay.from_parts; i += int64_t{1} << team.bits()) {
        total = total.merged(op, relay.from[i * items + item]);
      }
    } else if (active) {
      const int h_bits = team.axis_bits[1], w_bits = team.axis_bits[2];
      const Int column = low(member, w_bits);
      const Box<Int> share{box.d.share(member >> (w_bits + h_bits), team.axis_bits[0]),
                           box.h.share(low(member >> w_bits, h_bits), h_bits),
                           kDenseRows ? box.w : box.w.share(column, w_bits)};
      if constexpr (kDenseRows) {
        total = append_rows(total, op, p, at.source, share, [&](Int start, LabelOf<Op, Int>) {
          return reduce_dense_row(op, start, box.w, column, w_bits);
        });
      } else {
        total = append_rows(total, op, p, at.source, share, [&](Int start, LabelOf<Op, Int> label) {
          return reduce_row<kLanes>(op, p.w, start, share.w, label);
        });
      }
    }

#pragma unroll 1
    for (int bit = near_bits; bit < near_bits + own_bits; ++bit) {
      total = total.merged(op, exchange(total, 1 << bit));
    }
    if (!active || local_member != 0) continue;
    if (relay.to != nullptr) {
      relay.to[static_cast<int64_t>(part) * items + item] = total;
    } else {
      op.store(Adjacent<Int, kLanes>{item * kLanes}, total.states,
               BoxFacts<Int>{{op.count(box.d), op.count(box.h), op.count(box.w)}});
    }
  }
}

template <class Int, Access kAccess, class Op>
void launch_teams(const Op& op, const Plan& plan) {
  constexpr int kLanes = kAccess == Access::Channels ? Op::kTraits.lanes(kAccess) : 1;
  using Partial = Partial<Op, Int, kLanes>;
  const Problem<Int> p(plan.geometry, Op::kTransposed, Op::kReadsTaps || Op::kWritesTaps,
                       plan.pitches, Op::kWeighsTaps);
  const int64_t items = result_count(plan.geometry, Op::kTransposed) / kLanes;
  Relay<Partial> relay;
  Workspace from;
  for (Team team = plan.team;; team = merging_team(team)) {
    const int64_t parts = int64_t{1} << team.block_bits();
    const Workspace to = parts > 1 ? allocate(parts * items * sizeof(Partial)) : nullptr;
    relay.to = static_cast<Partial*>(to.get());
    const int64_t blocks = parts * ceil_div<int64_t>(items, kBlock >> team.bits_in_block());
    const bool spans_warps = team.neighbour_bits + team.bits_in_block() > kWarpBits;
    launch(team_kernel<Op, Int, kLanes, kAccess == Access::Row>,
           std::min(blocks, limits().max_blocks), kBlock,
           spans_warps ? kBlock * sizeof(Partial) : 0, op, p, static_cast<Int>(items), team, blocks,
           relay);
    if (parts == 1) return;
    relay = {relay.to, parts};
    from = to;
  }
}

}  // namespace torchpool::cuda
