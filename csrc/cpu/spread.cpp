// The transpose of an average whose windows hardly overlap. Its result is constant over whole
// boxes, so each distinct row is painted once, a stretch at a time, and then copied.
#include <vector>

#include "cpu/cpu_kernels.h"
#include "cpu/loaders.h"
#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

constexpr int64_t kSpreadRowElements = 4096;  // A painted row stays in L1.

// Neighbouring inputs that lie in the same windows.
struct Stretch {
  int64_t begin, end;
  int64_t first, count;  // The windows, counted from the piece's first.
};

// Part of an axis.
template <class Sum>
struct Piece {
  Interval<int64_t> inputs{0, 0}, windows;
  std::vector<Stretch> stretches;
  std::vector<Sum> divisors;  // This axis's share, for each window. A vector of ones follows.

  void seek(const Axis& axis, Divisor divisor, Interval<int64_t> wanted) {
    if (wanted.begin == inputs.begin && wanted.end == inputs.end) return;
    inputs = wanted, windows = axis.hull</*kTransposed=*/true>(wanted);
    divisors.assign(windows.end - windows.begin + kMaxLanes, 1);
    for (int64_t i = windows.begin; i < windows.end && divisor.fixed == 0; ++i) {
      divisors[i - windows.begin] = std::max<int64_t>(divisor.count(axis.window(i)), 1);
    }
    stretches.clear();
    const auto begin_of = [&](int64_t i) {
      return i < windows.end ? axis.window(i).first : inputs.end;
    };
    const auto end_of = [&](int64_t i) {
      return i < windows.end ? begin_of(i) + axis.window(i).count : inputs.end;
    };
    for (int64_t x = inputs.begin, first = windows.begin, next = first; x < inputs.end;) {
      while (begin_of(next) <= x) ++next;
      while (end_of(first) <= x) ++first;
      const int64_t end = std::min({begin_of(next), end_of(first), inputs.end});
      stretches.push_back({std::exchange(x, end), end, first - windows.begin, next - first});
    }
  }
};

// A task is a box of one plane.
struct Boxes {
  int64_t length[kAxes], along[kAxes], per_plane = 1, elements;

  explicit Boxes(const Geometry& g) : elements(g.inner) {
    for (int a = kW; a >= 0; --a) {
      const int64_t most = a == kW ? kSpreadRowElements : 16 * kSpreadRowElements;
      length[a] = std::clamp<int64_t>(most / elements, 1, g.axes[a].input);
      per_plane *= along[a] = ceil_div(g.axes[a].input, length[a]);
      elements *= length[a];
    }
  }
};

template <class T>
class Spreader {
  using Sum = Math<T>;
  using Sums = Vec<Sum>;
  using Bits = Unsigned<sizeof(T)>;

 public:
  Spreader(const Operands& operands, const Boxes& boxes)
      : operands_(operands),
        g_(operands.geometry),
        boxes_(boxes),
        loader_{operands.source_end()},
        streams_(pays_to_stream(operands, sizeof(T))),
        row_(boxes.length[kW] * g_.inner + kMaxLanes) {}

  void run(int64_t begin, int64_t end) {
    note_variant([] {});
    const auto& [d, h, w] = pieces_;
    for (int64_t task = begin; task < end; ++task) {
      int64_t plane = task;
      if (task == begin || boxes_.per_plane > 1) {
        for (int a = kW; a >= 0; plane /= boxes_.along[a--]) {
          const int64_t first = plane % boxes_.along[a] * boxes_.length[a];
          pieces_[a].seek(g_.axes[a], operands_.divisor,
                          {first, std::min(first + boxes_.length[a], g_.axes[a].input)});
        }
        sums_.resize((w.windows.end - w.windows.begin) * g_.inner + kMaxLanes);
      }
      const int64_t pitch = g_.axes[kW].input * g_.inner,
                    length = (w.inputs.end - w.inputs.begin) * g_.inner;
      Bits* const output = static_cast<Bits*>(operands_.output) +
                           (plane * g_.input_volume() + w.inputs.begin) * g_.inner;
      const auto* const row = reinterpret_cast<const Bits*>(row_.data());
      for (const Stretch& slabs : d.stretches) {
        for (const Stretch& rows : h.stretches) {
          sum_rows(operands_.source_plane(plane), slabs, rows);
          operands_.is_planar() ? paint_elements() : paint_pixels();
          for (int64_t z = slabs.begin; z < slabs.end; ++z) {
            for (int64_t y = rows.begin; y < rows.end; ++y) {
              write_run(output + (z * g_.axes[1].input + y) * pitch, length, streams_,
                        [row](int64_t x)
                            TORCHPOOL_INLINE_LAMBDA { return load<Vec<Bits>>(row + x); });
            }
          }
        }
      }
    }
    if (streams_) finish_streaming();
  }

 private:
  // For each window along W, the shares of the windows that hold these slabs and rows.
  void sum_rows(int64_t plane, const Stretch& slabs, const Stretch& rows) {
    const auto& [d, h, w] = pieces_;
    const T* const values = static_cast<const T*>(operands_.source.data);
    const int64_t windows = w.windows.end - w.windows.begin, channels = g_.inner,
                  pixel = operands_.source.pixel_pitch;
    const Bounded loader = loader_;
    Sum* const sums = sums_.data();
    bool is_first = true;
    for (int64_t z = slabs.first; z < slabs.first + slabs.count; ++z) {
      for (int64_t y = rows.first; y < rows.first + rows.count; ++y, is_first = false) {
        const int64_t row = (d.windows.begin + z) * g_.axes[1].output + h.windows.begin + y;
        const int64_t source = plane + (row * g_.axes[kW].output + w.windows.begin) * pixel;
        const Sum fixed = operands_.divisor.fixed,
                  divisor = fixed != 0 ? fixed : d.divisors[z] * h.divisors[y];
        const auto add = [&](int64_t to, int64_t from, auto w_divisor,
                             int count) TORCHPOOL_INLINE_LAMBDA {
          const Sums share = loader.get<Sums>(values, source + from) / (divisor * w_divisor);
          is_first ? store(sums + to, share)
                   : store(sums + to, load<Sums>(sums + to) + share, count);
        };
        constexpr int kLanes = kLanesOf<Sums>;
        for (int64_t i = 0; channels == 1 && i < windows; i += kLanes)
          add(i, i, load<Sums>(&w.divisors[i]), kLanes);
        for (int64_t i = 0; channels > 1 && i < windows; ++i) {
          for (int64_t c = 0; c < channels; c += kLanes) {
            add(i * channels + c, i * pixel + c, w.divisors[i],
                std::min<int64_t>(channels - c, kLanes));
          }
        }
      }
    }
    if (is_first) std::fill(sums_.begin(), sums_.end(), 0);
  }

  // Painting goes from left to right, so whole vectors may spill into the next stretch.
  void paint_elements() {
    const Sum* const sums = sums_.data();
    T* to = row_.data();
    for (const Stretch& stretch : pieces_[kW].stretches) {
      Sum sum = 0;
      for (int64_t i = 0; i < stretch.count; ++i) sum += sums[stretch.first + i];
      const auto elements = narrow<T>(splat<Sums>(sum));
      T* const end = to + (stretch.end - stretch.begin);
      for (; to < end; to += kLanesOf<Sums>)
        std::memcpy(static_cast<void*>(to), &elements, sizeof(elements));
      to = end;
    }
  }

  void paint_pixels() {
    const int64_t channels = g_.inner;
    T* to = row_.data();
    for (const Stretch& stretch : pieces_[kW].stretches) {
      const Sum* const first = sums_.data() + stretch.first * channels;
      T* const end = to + (stretch.end - stretch.begin) * channels;
      const int64_t count = stretch.count;
      // The last vector goes first, because it may spill into the next pixel.
      for (int64_t c = (channels - 1) / kLanesOf<Sums> * kLanesOf<Sums>; c >= 0;
           c -= kLanesOf<Sums>) {
        Sums sum{};
        for (int64_t i = 0; i < count; ++i) sum += load<Sums>(first + i * channels + c);
        const auto elements = narrow<T>(sum);
        for (T* pixel = to; pixel != end; pixel += channels)
          std::memcpy(static_cast<void*>(pixel + c), &elements, sizeof(elements));
      }
      to = end;
    }
  }

  const Operands& operands_;
  const Geometry& g_;
  const Boxes& boxes_;
  const Bounded loader_;
  const bool streams_;
  Piece<Sum> pieces_[kAxes];
  std::vector<Sum> sums_;
  std::vector<T> row_;
};

// Regular windows at a small stride have quicker kernels, unless their pixels leave lanes idle.
bool pays_to_spread(const Operands& operands) {
  constexpr int kMostWindows = 27;  // On one input.
  const Geometry& g = operands.geometry;
  const Axis& w = g.axes[kW];
  bool is_regular = true;
  for (const Axis& axis : g.axes) {
    if (axis.dilation > 1) return false;
    is_regular &= !axis.adaptive && axis.stride <= 2;
  }
  if (operands.terms() > kMostWindows || g.output_volume() * 4 > g.input_volume()) return false;
  // Stretches are listed anew for each piece of a long row, so they have to be long themselves.
  const int64_t shortest = w.input * g.inner > kSpreadRowElements && !w.adaptive ? 16 : 4;
  return w.input * g.inner >= shortest * w.output &&
         (!is_regular || (g.inner > 1 && g.inner < kLanesOf<Vec<float>>));
}

}  // namespace

bool spread_average(DType dtype, const Operands& operands) {
  if (!pays_to_spread(operands)) return false;
  const Boxes boxes(operands.geometry);
  with_float_type(dtype, [&](auto element) {
    parallel_for(operands.geometry.outer * boxes.per_plane,
                 ceil_div(kParallelElements, boxes.elements), [&](int64_t begin, int64_t end) {
                   Spreader<decltype(element)>(operands, boxes).run(begin, end);
                 });
  });
  return true;
}

}  // namespace torchpool::cpu
