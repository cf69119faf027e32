// What the kernels of order statistics share: keys in place of elements, and boxes of results.
#pragma once

#include <limits>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mask.cuh"
#include "cuda/kernels/problem.cuh"

namespace torchpool::cuda {

template <class Bits>
constexpr Bits kHighestKey = std::numeric_limits<Bits>::max();

// Maps the bits of an element to an unsigned key in the same order, so that all types of one size
// have the same kernels. Every NaN gets the highest key.
class Order {
 public:
  // For an extremum, the largest key wins. An empty window gives the loser then, and otherwise 0.
  explicit Order(DType dtype, bool is_extremum = false, bool is_reversed = false) {
    with_float_type(dtype, [&](auto type) {
      using T = decltype(type);
      size_ = sizeof(T), flip_ = sign(), magnitude_ = sign() - 1;
      const int fraction_bits = std::is_same_v<T, Half> ? 10
                                : std::is_same_v<T, BFloat16>
                                    ? 7
                                    : std::numeric_limits<Math<T>>::digits - 1;
      infinity_ = magnitude_ >> fraction_bits << fraction_bits;
    });
    with_integer_type(dtype, [&](auto type) {
      size_ = sizeof(type), flip_ = std::is_signed_v<decltype(type)> ? sign() : 0;
    });
    if (is_reversed) flip_ ^= dtype == DType::Bool ? 1 : ~uint64_t{0};
    const uint64_t loser = is_floating(dtype) ? infinity_ | (is_reversed ? 0 : sign()) : flip_;
    empty_ = is_extremum ? loser : 0;
  }

  int size() const { return size_; }

  template <bool kMayBeNan = true, class Bits>
  TORCHPOOL_DEVICE Bits key(Bits element) const {
    if (kMayBeNan && is_nan(element)) return kHighestKey<Bits>;
    return mirrored(element) ^ static_cast<Bits>(flip_);
  }

  template <class Bits>
  TORCHPOOL_DEVICE Bits element(Bits key) const {
    return mirrored(static_cast<Bits>(key ^ flip_));
  }

  template <class Bits>
  TORCHPOOL_DEVICE Bits empty() const {
    return static_cast<Bits>(empty_);
  }

  template <class Bits>
  TORCHPOOL_DEVICE bool is_nan_key(Bits key) const {
    return key == kHighestKey<Bits> && infinity_ != 0;
  }

  // The other key of an equal element, which only a floating zero has, or else the same one.
  template <class Bits>
  TORCHPOOL_DEVICE Bits twin(Bits key) const {
    const bool is_zero = infinity_ != 0 && (element(key) & static_cast<Bits>(magnitude_)) == 0;
    return is_zero ? static_cast<Bits>(~key) : key;
  }

 private:
  uint64_t sign() const { return uint64_t{1} << (8 * size_ - 1); }

  template <class Bits>
  TORCHPOOL_DEVICE bool is_nan(Bits element) const {
    return (element & static_cast<Bits>(magnitude_)) > static_cast<Bits>(infinity_);
  }

  // Negative floats ascend as their bits descend.
  template <class Bits>
  TORCHPOOL_DEVICE Bits mirrored(Bits bits) const {
    return static_cast<std::make_signed_t<Bits>>(bits) < 0 ? bits ^ magnitude_ : bits;
  }

  int size_ = 1;
  uint64_t flip_ = 0, empty_;
  uint64_t magnitude_ = 0, infinity_ = 0;  // Both 0 for integers.
};

struct Point {
  int on[kAxes];
};

struct OrderOperands {
  Order order;
  const void* input;
  MaskReader mask;
  void* output;
  void* taps;  // May be null.
};

template <class Int>
struct OrderJob : OrderOperands {
  Problem<Int> p;

  OrderJob(const OrderOperands& operands, const Geometry& g)
      : OrderOperands(operands), p(g, /*transposed=*/false, /*with_taps=*/taps != nullptr) {}

  template <class Bits>
  TORCHPOOL_DEVICE Bits empty_key() const {
    return order.key(order.empty<Bits>());
  }

  // Stores the element of this key, and the tap that holds it: the first, or the last of NaNs.
  // `window.for_each` visits each present tap's key and a number that ascends with the tap.
  template <class Bits, class Window>
  TORCHPOOL_DEVICE void store(Int result, Bits key, const Window& window) const {
    static_cast<Bits*>(output)[result] = order.element(key);
    if (!Window::kHasTaps || taps == nullptr) return;
    constexpr Int kNone = std::numeric_limits<Int>::max();
    const Bits twin = order.twin(key);
    const Int flip = order.is_nan_key(key) ? ~0 : 0;
    Int least = kNone;
    window.for_each([&](Bits other, Int number) {
      if (other == key || other == twin) least = (number ^ flip) < least ? number ^ flip : least;
    });
    store_tap<Int>(taps, p.w.index_taps, result,
                   least == kNone ? kNoIndex : window.tap(least ^ flip));
  }
};

// Divides the results of each volume and channel into boxes. Those of one box lie cover_step apart,
// which is where dilated windows overlap.
class Boxes {
 public:
  // A box's first result, and the offset of its channel at the start of its volume in the input.
  struct Corner {
    Point at;
    int result, source;
  };

  Boxes(const Geometry& g, const int (&counts)[kAxes])
      : count(g.outer * g.inner), channels_(g.inner) {
    for (int a = 0; a < kAxes; ++a) {
      const int step = counts[a] > 1 ? g.axes[a].cover_step : 1;
      pitches_[a] = counts[a] * step;
      phases_[a] = Divider<int>(step);
      boxes_[a] = Divider<int>(ceil_div(g.axes[a].output, pitches_[a]) * step);
      count *= boxes_[a].divisor();
    }
  }

  TORCHPOOL_DEVICE Corner corner(const Problem<int>& p, int box) const {
    const int channel = channels_.peel(box);
    Corner corner{{}, channel, channel};
#pragma unroll
    for (int a = kW; a >= 0; --a) {
      int along = boxes_[a].peel(box);
      const int phase = phases_[a].peel(along);
      corner.at.on[a] = along * pitches_[a] + phase;
      corner.result += static_cast<uint32_t>(corner.at.on[a]) * p.axis(a).result_pitch;
    }
    corner.result += static_cast<uint32_t>(box) * p.result_size;
    corner.source += box * p.source_size;
    return corner;
  }

  int count;  // With dilation, a few may lie wholly past the last result.

 private:
  Divider<int> channels_, boxes_[kAxes], phases_[kAxes];
  int pitches_[kAxes];
};

// Calls `launch(job, geometry)` on as many volumes at a time as 32-bit offsets allow.
template <class F>
void for_each_part(OrderOperands operands, Geometry g, const F& launch) {
  const int64_t most = limits().max_offset / (larger_volume(g) * g.inner);
  for (int64_t left = g.outer; left > 0; left -= most) {
    g.outer = std::min(left, most);
    launch(OrderJob<int>(operands, g), g);
    const int64_t sources = result_count(g, true), results = result_count(g, false);
    operands.input = static_cast<const char*>(operands.input) + sources * operands.order.size();
    operands.mask.advance(sources);
    operands.output = static_cast<char*>(operands.output) + results * operands.order.size();
    if (operands.taps == nullptr) continue;
    operands.taps = static_cast<char*>(operands.taps) + results * (g.index_taps ? 8 : 1);
  }
}

}  // namespace torchpool::cuda
