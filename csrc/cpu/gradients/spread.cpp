// The transpose of an average whose windows hardly overlap. Its result is constant over whole
// boxes, so each distinct row is built once, a stretch at a time, and then copied. The
// general engine leaves lanes idle on such rows: it takes twice as long, and far more in 1d.
#include <vector>

#include "cpu/coverage.h"
#include "cpu/gradients/gradients.h"
#include "cpu/gradients/write_run.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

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
    divisors.assign(windows.end - windows.begin + kVectorBytes, 1);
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
  Spreader(const Problem& problem, const Operands& operands, const Boxes& boxes)
      : problem_(problem),
        operands_(operands),
        g_(problem.geometry),
        boxes_(boxes),
        loader_{problem.source_end()},
        streams_(Isa::kCanStream && problem.pays_to_stream(sizeof(T))),
        row_(boxes.length[kW] * g_.inner + kVectorBytes) {}

  void run(int64_t begin, int64_t end) {
    note_variant([] {});
    if constexpr (Isa::kCanStream) {
      if (streams_) note_variant(StreamedSpread{});
    }
    const auto& [d, h, w] = pieces_;
    for (int64_t task = begin; task < end; ++task) {
      int64_t plane = task;
      if (task == begin || boxes_.per_plane > 1) {
        for (int a = kW; a >= 0; plane /= boxes_.along[a--]) {
          const int64_t first = plane % boxes_.along[a] * boxes_.length[a];
          pieces_[a].seek(g_.axes[a], problem_.divisor,
                          {first, std::min(first + boxes_.length[a], g_.axes[a].input)});
        }
        sums_.resize((w.windows.end - w.windows.begin) * g_.inner + kVectorBytes);
      }
      const int64_t pitch = g_.axes[kW].input * g_.inner,
                    length = (w.inputs.end - w.inputs.begin) * g_.inner;
      Bits* const output = static_cast<Bits*>(operands_.outputs[0].data) +
                           (plane * g_.input_volume() + w.inputs.begin) * g_.inner;
      const auto* const row = reinterpret_cast<const Bits*>(row_.data());
      for (const Stretch& slabs : d.stretches) {
        for (const Stretch& rows : h.stretches) {
          sum_rows(problem_.source_plane(plane), slabs, rows);
          problem_.is_planar() ? build_row_of_elements() : build_row_of_pixels();
          for (int64_t z = slabs.begin; z < slabs.end; ++z) {
            for (int64_t y = rows.begin; y < rows.end; ++y) {
              write_run(output + (z * g_.axes[1].input + y) * pitch, length, streams_,
                        [row](int64_t x) INLINED { return load<Vec<Bits>>(row + x); });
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
    const Piece<Sum>&d = pieces_[0], &h = pieces_[1], &w = pieces_[kW];
    const T* const values = static_cast<const T*>(operands_.inputs[0].data);
    const int64_t windows = w.windows.end - w.windows.begin, channels = g_.inner,
                  pixel = problem_.source_pitches.axis[kW];
    const Bounded loader = loader_;
    Sum* const sums = sums_.data();
    bool is_first = true;
    for (int64_t z = slabs.first; z < slabs.first + slabs.count; ++z) {
      for (int64_t y = rows.first; y < rows.first + rows.count; ++y, is_first = false) {
        const int64_t source = plane + (d.windows.begin + z) * problem_.source_pitches.axis[0] +
                               (h.windows.begin + y) * problem_.source_pitches.axis[1] +
                               w.windows.begin * pixel;
        const Sum fixed = problem_.divisor.fixed,
                  divisor = fixed != 0 ? fixed : d.divisors[z] * h.divisors[y];
        const auto add = [&](int64_t to, int64_t from, auto w_divisor, int count) INLINED {
          const Sums share = loader.get<Sums>(values, source + from) / (divisor * w_divisor);
          is_first ? store(sums + to, share)
                   : store(sums + to, load<Sums>(sums + to) + share, count);
        };
        constexpr int kLanes = kLanesOf<Sums>;
        for (int64_t i = 0; pixel == 1 && i < windows; i += kLanes)
          add(i, i, load<Sums>(&w.divisors[i]), kLanes);
        for (int64_t i = 0; pixel > 1 && i < windows; ++i) {
          for (int64_t c = 0; c < channels; c += kLanes) {
            add(i * channels + c, i * pixel + c, w.divisors[i],
                std::min<int64_t>(channels - c, kLanes));
          }
        }
      }
    }
    if (is_first) std::fill(sums_.begin(), sums_.end(), 0);
  }

  // A row is built from left to right, so whole vectors may spill into the next stretch.
  void build_row_of_elements() {
    const Sum* const sums = sums_.data();
    T* to = row_.data();
    for (const Stretch& stretch : pieces_[kW].stretches) {
      Sum sum = 0;
      for (int64_t i = 0; i < stretch.count; ++i) sum += sums[stretch.first + i];
      const auto elements = narrow<T>(splat<Sums>(sum));
      T* const end = to + (stretch.end - stretch.begin);
      for (; to < end; to += kLanesOf<Sums>) std::memcpy(to, &elements, sizeof(elements));
      to = end;
    }
  }

  void build_row_of_pixels() {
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
          std::memcpy(pixel + c, &elements, sizeof(elements));
      }
      to = end;
    }
  }

  const Problem& problem_;
  const Operands& operands_;
  const Geometry& g_;
  const Boxes& boxes_;
  const Bounded loader_;
  const bool streams_;
  Piece<Sum> pieces_[kAxes];
  std::vector<Sum> sums_;
  std::vector<T> row_;
};

}  // namespace

void spread_average(const Problem& problem, const Operands& operands) {
  const Boxes boxes(problem.geometry);
  with_float_type(operands.inputs[0].dtype, [&](auto element) {
    parallel_for(problem.geometry.outer * boxes.per_plane,
                 ceil_div(kParallelElements, boxes.elements), [&](int64_t begin, int64_t end) {
                   Spreader<decltype(element)>(problem, operands, boxes).run(begin, end);
                 });
  });
}

}  // namespace torchpool::cpu
