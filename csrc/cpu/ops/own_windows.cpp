// Whether indices lie in their own windows. They are taken apart as doubles, which vectors divide.
#include "cpu/runtime.h"
#include "cpu/simd/memory.h"

namespace torchpool {
using namespace cpu;
namespace {

using Doubles = Vec<double>;
using Indices = Vec<int64_t>;
constexpr int64_t kLanes = kLanesOf<Doubles>, kPiece = 512;

// Of whole numbers below 2^50.
INLINE Doubles quotient(Doubles whole, double reciprocal) {
  return Isa::truncate((whole + 0.5) * reciprocal);
}

// The windows of some adjacent outputs, which are the same in every volume.
class WindowList {
 public:
  WindowList(const Geometry& g, int64_t start, int64_t count) : g_(g), count_(count) {
    int64_t period = g.inner;  // This many outputs in a row share a window of the axis.
    for (int a = kW; a >= 0; period *= g.axes[a--].output) {
      const Axis& axis = g.axes[a];
      if (axis.input > 1 || !axis.is_identity()) first_axis_ = a;
      reciprocals_[a] = 1.0 / axis.input;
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
    // Beside this number the last bit of a double is worth 1.
    const Doubles bias = splat<Doubles>(0x1p52);
    const Indices volume = splat<Indices>(g_.input_volume());
    Indices strays{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Indices index = loader.get<Indices>(indices, at + i);
      const Indices counts = (index >= 0) & (index < volume) & (iota<Indices>() < count_ - i);
      Doubles rest = (Doubles)((index & counts) | (Indices)bias) - bias;
      for (int a = kW; a >= first_axis_; --a) {
        const Doubles next = quotient(rest, reciprocals_[a]);
        const Doubles position = rest - next * static_cast<double>(g_.axes[a].input);
        const Doubles distance = position - load<Doubles>(firsts_[a] + i);
        Indices is_tap = (distance >= 0) & (position <= load<Doubles>(lasts_[a] + i));
        if (const double dilation = g_.axes[a].dilation; dilation > 1) {
          is_tap &= quotient(distance, 1 / dilation) * dilation == distance;
        }
        strays |= counts & ~is_tap;
        rest = next;
      }
    }
    return Isa::is_zero(strays);
  }

 private:
  const Geometry& g_;
  const int64_t count_;
  int first_axis_ = kW;
  double reciprocals_[kAxes], firsts_[kAxes][kPiece + kLanes], lasts_[kAxes][kPiece + kLanes];
};

}  // namespace

bool Kernels::lie_in_own_windows(const Geometry& g, const int64_t* indices) const {
  const int64_t size = g.output_volume() * g.inner, pieces = ceil_div(size, kPiece);
  const Bounded loader{g.outer * size};
  std::atomic<bool> all_do{true};
  const auto check = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end;) {
      const int64_t start = task / g.outer * kPiece;
      const WindowList windows(g, start, std::min(kPiece, size - start));
      for (int64_t volume = task % g.outer; volume < g.outer && task < end; ++volume, ++task) {
        if (!windows.holds(indices, loader, volume * size + start)) all_do = false;
      }
    }
  };
  parallel_for(pieces * g.outer, ceil_div(kParallelElements, std::min(kPiece, size)), check);
  return all_do;
}

}  // namespace torchpool
