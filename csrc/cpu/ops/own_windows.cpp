// Whether indices lie in their own windows. They are taken apart as reals, which vectors divide.
#include <limits>

#include "cpu/runtime.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/shuffles.h"

namespace torchpool {
using namespace cpu;
namespace {

constexpr int64_t kPiece = 512;

// The windows of some adjacent outputs, which are the same in every volume.
template <class Real>
class WindowList {
  using V = Vec<Real>;
  using Wholes = SignedOf<V>;
  static constexpr int64_t kLanes = kLanesOf<V>;

 public:
  WindowList(const Geometry& g, int64_t start, int64_t count) : g_(g), count_(count) {
    int64_t period = g.inner;  // This many outputs in a row share a window of the axis.
    for (int a = kW; a >= 0; period *= g.axes[a--].output) {
      const Axis& axis = g.axes[a];
      if (axis.input > 1 || !axis.is_identity()) first_axis_ = a;
      lengths_[a] = axis.input, dilations_[a] = axis.dilation;
      int64_t window = start / period % axis.output, run = period - start % period;
      for (int64_t i = 0; i < count + kLanes - 1; i += std::exchange(run, period)) {
        const Window<int64_t> taps = axis.window(window);
        const int64_t length = std::min(run, count + kLanes - 1 - i);
        std::fill_n(firsts_[a] + i, length, taps.first);
        std::fill_n(lasts_[a] + i, length, taps.first + (taps.count - 1) * axis.dilation);
        if (++window == axis.output) window = 0;
      }
    }
  }

  bool holds(const int64_t* indices, Bounded loader, int64_t at) const {
    const int64_t volume = g_.input_volume(), to_next = g_.output_volume() * g_.inner;
    const auto checked = [&](int64_t i) INLINED {
      const auto index = loader.get<Vec<int64_t>>(indices, at + i);
      return (Wholes)(index | (index >= volume) | (index < 0));
    };
    const Real reciprocals[] = {0, 1 / lengths_[1], 1 / lengths_[kW]};
    // Beside this number the last bit of a Real is worth 1.
    const V bias = splat<V>(1 / std::numeric_limits<Real>::epsilon());
    Wholes strays{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      prefetch(indices, at + to_next + i);
      Wholes index = checked(i);
      if constexpr (sizeof(Real) == 4) index = unzip(index, checked(i + kLanes / 2)).even;
      const Wholes counts = (index >= 0) & (iota<Wholes>() < splat<Wholes>(count_ - i));
      V rest = (V)((index & counts) | (Wholes)bias) - bias;
      unroll<kAxes>([&](int from_last) INLINED {
        const int a = kW - from_last;
        if (a < first_axis_) return;
        const V next = a == first_axis_ ? V{} : quotient(rest, reciprocals[a]);
        const V position = rest - next * lengths_[a], distance = position - load<V>(firsts_[a] + i);
        Wholes is_tap = (distance >= 0) & (position <= load<V>(lasts_[a] + i));
        if (const Real dilation = dilations_[a]; dilation > 1) {
          is_tap &= quotient(distance, 1 / dilation) * dilation == distance;
        }
        strays |= counts & ~is_tap;
        rest = next;
      });
    }
    return Isa::is_zero(strays);
  }

 private:
  // Of whole numbers that leave a few bits of a Real unused.
  static INLINE V quotient(V whole, Real reciprocal) {
    const V real = (whole + Real(0.5)) * reciprocal;
    if constexpr (sizeof(Real) == 8) return Isa::truncate(real);
    return Isa::convert<V>(Isa::convert<Wholes>(real));
  }

  const Geometry& g_;
  const int64_t count_;
  int first_axis_ = kW;
  Real lengths_[kAxes], dilations_[kAxes];
  Real firsts_[kAxes][kPiece + kLanes], lasts_[kAxes][kPiece + kLanes];
};

template <class Real>
bool all_lie_in_own_windows(const Geometry& g, const int64_t* indices) {
  const int64_t size = g.output_volume() * g.inner, pieces = ceil_div(size, kPiece);
  const Bounded loader{g.outer * size};
  std::atomic<bool> all_do{true};
  const auto check = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end;) {
      const int64_t start = task / g.outer * kPiece;
      const WindowList<Real> windows(g, start, std::min(kPiece, size - start));
      for (int64_t volume = task % g.outer; volume < g.outer && task < end; ++volume, ++task) {
        if (!windows.holds(indices, loader, volume * size + start)) all_do = false;
      }
    }
  };
  parallel_for(pieces * g.outer, ceil_div(kParallelElements, std::min(kPiece, size)), check);
  return all_do;
}

}  // namespace

bool Kernels::lie_in_own_windows(const Geometry& g, const int64_t* indices) const {
  return g.input_volume() <= 1 << 20 ? all_lie_in_own_windows<float>(g, indices)
                                     : all_lie_in_own_windows<double>(g, indices);
}

}  // namespace torchpool
