// What the kernels that work on tiles share: finding their tile, and moving its points.
#pragma once

#include "cuda/kernels/divider.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/plan/tile.h"

namespace torchpool::cuda {

// Numbers the points of a box in row-major order. It has kMaxTilePoints at most.
template <int kRank>
class Grid {
 public:
  Grid() = default;

  Grid(const std::array<int, kRank>& extents, const std::array<int, kRank>& pitches) {
    for (int d = kRank - 1; d >= 0; --d) {
      extents_[d] = extents[d];
      reciprocals_[d] = ceil_div<int64_t>(int64_t{1} << 31, size_);
      carries_[d] = pitches[d] - (d + 1 < kRank ? int64_t{extents[d + 1]} * pitches[d + 1] : 0);
      size_ *= extents[d];
    }
  }

  TORCHPOOL_DEVICE int size() const { return size_; }

  TORCHPOOL_DEVICE int coordinate(int point, int d) const {
    return quotient(point, d) - (d > 0 ? quotient(point, d - 1) * extents_[d] : 0);
  }

  // The sum of coordinate times pitch.
  TORCHPOOL_DEVICE int offset(int point) const {
    uint32_t offset = 0;
#pragma unroll
    for (int d = 0; d < kRank; ++d) offset += quotient(point, d) * carries_[d];
    return offset;
  }

 private:
  // The point's number if the dimensions after `d` were not there.
  TORCHPOOL_DEVICE int quotient(int point, int d) const {
    return d == kRank - 1 ? point : __umulhi(2 * point, reciprocals_[d]);
  }

  int size_ = 1;
  int extents_[kRank];
  uint32_t reciprocals_[kRank];
  uint32_t carries_[kRank];  // They wrap around, but their sum does not.
};

// An array in shared memory. A long element is kept in 16-byte parts, each in an array of its own,
// so that neighbouring threads use different banks.
template <class T>
class SharedArray {
 public:
  static constexpr int kParts = ceil_div(sizeof(T), kWideBytes);
  static constexpr int kPartBytes = sizeof(T) / kParts;

  TORCHPOOL_DEVICE explicit SharedArray(int offset, int size = 0) : offset_(offset), size_(size) {}

  // The offset in shared memory of one byte of element `i`.
  TORCHPOOL_DEVICE int place(int i, int byte) const {
    return offset_ + (byte / kPartBytes * size_ + i) * kPartBytes + byte % kPartBytes;
  }

  TORCHPOOL_DEVICE T operator[](int i) const {
    Part parts[kParts];
#pragma unroll
    for (int k = 0; k < kParts; ++k) parts[k] = part(i, k);
    return reinterpret<T>(parts);
  }

  TORCHPOOL_DEVICE void set(int i, const T& element) const {
    Part parts[kParts];
    memcpy(parts, &element, sizeof(T));
#pragma unroll
    for (int k = 0; k < kParts; ++k) part(i, k) = parts[k];
  }

 private:
  using Part = Pack<uint8_t, kPartBytes>;

  TORCHPOOL_DEVICE Part& part(int i, int k) const {
    return (reinterpret_cast<Part*>(reinterpret_cast<char*>(shared_memory) + offset_) +
            k * size_)[i];
  }

  int offset_, size_;
};

// Where a block's tile starts.
struct Origin {
  int sources[kAxes], targets[kAxes];
  int repeated[kAxes];  // Targets that the tile before it has too, if it was moved back.
  int has_repeats = false;
  int source_offset = 0, result_offset = 0;
};
static_assert(sizeof(Origin) == kOriginBytes);

TORCHPOOL_DEVICE Origin tile_origin() {
  return SharedArray<Origin>(0, 1)[0];
}

// A result of a tile.
template <class Where>
struct Target {
  int position[kAxes];
  Where where;
};

// All the tiles of a problem, a block for each.
template <Access kAccess, int kLanes>
class Tiles {
 public:
  Grid<kTileRank> sources, targets;  // The sources are those of the first round.

  Tiles(const Geometry& g, const Tile& tile, bool transposed) {
    Extents source_pitches, result_pitches;
    int source_pitch = 1, result_pitch = 1;
    for (int d = kTileRank - 1; d >= 0; --d) {
      const int source_length = tensor_length(g, d, !transposed),
                length = tensor_length(g, d, transposed);
      const int span = tile.targets[d] * tile.lanes_along(d);
      cuts_[d] = {Divider<int>(ceil_div(length, span)), span, length - span, source_pitch,
                  result_pitch};
      const int adjacent_lanes = d == kChannels ? tile.lanes_along(d) : 1;
      source_pitches[d] = source_pitch * adjacent_lanes;
      result_pitches[d] = result_pitch * adjacent_lanes;
      source_pitch *= source_length;
      result_pitch *= length;
    }
    source_pitches[kRows] *= tile.rounds;
    sources = {tile.round_sources(), source_pitches};
    targets = {tile.targets, result_pitches};
    source_lane_pitch_ = tile.sources[kVolumes] * source_pitches[kVolumes];
    result_lane_pitch_ = tile.targets[kVolumes] * result_pitches[kVolumes];
    for (int a = 0; a < kAxes; ++a) {
      hulls_[a] = {g.axes[a], transposed, tile.sources[kFirstAxis + a]};
    }
  }

  // One thread does this for its block. After a barrier, `tile_origin` gives the answer.
  TORCHPOOL_DEVICE void find_origin() const {
    if (threadIdx.x != 0) return;
    Origin origin;
    int rest = blockIdx.x;
#pragma unroll
    for (int d = kTileRank - 1; d >= 0; --d) {
      const Cut& cut = cuts_[d];
      const int even = (d > 0 ? cut.tiles.peel(rest) : rest) * cut.span;
      const int target = min(even, cut.last);
      int source = target;
      if (d != kVolumes && d != kChannels) {
        const int a = d - kFirstAxis;
        origin.sources[a] = source = hulls_[a].begin(target);
        origin.targets[a] = target;
        origin.repeated[a] = even - target;
        origin.has_repeats |= even - target;
      }
      origin.source_offset += source * cut.source_pitch;
      origin.result_offset += target * cut.result_pitch;
    }
    SharedArray<Origin>(0, 1).set(0, origin);
  }

  // The source that lies some rows `below` a point.
  TORCHPOOL_DEVICE auto source(const Origin& origin, int point, int below = 0) const {
    return lanes(origin.source_offset + sources.offset(point) + below * cuts_[kRows].source_pitch,
                 source_lane_pitch_);
  }

  // Calls `use(point, fetch(point))` for each source. A thread fetches kBatch first, so that the
  // loads overlap, and it repeats the last point rather than put them behind branches.
  template <int kBatch, class Fetch, class Use>
  TORCHPOOL_DEVICE void for_each_source(int threads, const Fetch& fetch, const Use& use) const {
    const unsigned thread = threadIdx.x;
#pragma unroll 1
    for (int first = thread / kWarp * kWarp * kBatch + thread % kWarp; first < sources.size();
         first += threads * kBatch) {
      decltype(fetch(0)) fetched[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k)
        fetched[k] = fetch(min(first + k * kWarp, sources.size() - 1));
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (k == 0 || first + k * kWarp < sources.size()) use(first + k * kWarp, fetched[k]);
      }
    }
  }

  // Calls `store(target)` for the target that lies `ahead` of a point along an axis. Tiles that
  // overlap in volumes or channels write the same bits. Along an axis they might round differently,
  // so there only the first one writes.
  template <class Store>
  TORCHPOOL_DEVICE void store(const Origin& origin, int point, int axis, int ahead,
                              const Store& store) const {
    const int offset = origin.result_offset + targets.offset(point) +
                       ahead * cuts_[kFirstAxis + axis].result_pitch;
    Target<decltype(lanes(0, 0))> target{{}, lanes(offset, result_lane_pitch_)};
#pragma unroll
    for (int a = 0; a < kAxes; ++a)
      target.position[a] = targets.coordinate(point, kFirstAxis + a) + (a == axis ? ahead : 0);
    if (origin.has_repeats) {
#pragma unroll
      for (int a = 0; a < kAxes; ++a) {
        if (target.position[a] < origin.repeated[a]) return;
      }
    }
    store(target);
  }

 private:
  // How one dimension is cut into tiles.
  struct Cut {
    Divider<int> tiles;
    int span;
    int last;  // Where the last tile starts.
    int source_pitch, result_pitch;
  };

  // Where the box of sources starts along an axis: at the first one that its targets read, unless
  // it would then stick out of the tensor.
  class Hull {
   public:
    Hull() = default;
    Hull(const Axis& axis, bool transposed, int extent) : last_(axis.sources(transposed) - extent) {
      const auto [scale, bias, divisor] = first_source(axis, transposed);
      scale_ = scale, bias_ = bias, divisor_ = Divider<int>(divisor);
    }

    TORCHPOOL_DEVICE int begin(int target) const {
      int source = max(target * scale_ + bias_, 0);
      divisor_.peel(source);
      return min(source, last_);
    }

   private:
    int scale_, bias_, last_;
    Divider<int> divisor_;
  };

  TORCHPOOL_DEVICE static auto lanes(int offset, int pitch) {
    if constexpr (kAccess == Access::Volumes) {
      return Strided<kLanes>{offset, pitch};
    } else {
      return Adjacent<int, kLanes>{offset};
    }
  }

  Cut cuts_[kTileRank];
  Hull hulls_[kAxes];
  int source_lane_pitch_, result_lane_pitch_;
};

}  // namespace torchpool::cuda
