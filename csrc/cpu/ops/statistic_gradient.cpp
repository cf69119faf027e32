// The gradients of global statistics, in one pass over the input and its mask.
#include "cpu/coverage.h"
#include "cpu/reductions/statistic.h"
#include "reductions/statistics.h"

namespace torchpool {
using namespace cpu;
namespace {

constexpr int64_t kPiece = 256;

// A *run* is the elements that lie together and differ in one way: a plane's pixels if there is one
// channel, and otherwise a pixel's channels.
template <class G, class T>
void write_runs(const Geometry& g, const G gradient, const Coefficients& given, const T* input,
                Mask mask, T* output, int64_t begin, int64_t end) {
  using Real = Math<T>;
  using V = Vec<Real>;
  note_variant([] {});
  const bool is_planar = g.inner == 1;
  const int64_t length = is_planar ? g.input_volume() : g.inner;
  const int64_t runs = is_planar ? 1 : g.input_volume();  // Of a plane.
  const int64_t mask_length = mask.has_channels ? length : 1;
  const Bounded elements{g.outer * runs * length}, results{g.outer * g.inner};
  const Bounded bytes{g.outer / mask.repeats * runs * mask_length};
  const bool reads_mask = mask.data != nullptr && mask.has_channels;

  int64_t plane = begin / runs, run = begin % runs, mask_plane = plane / mask.repeats;
  // Elements [x, x + count) of the run, which starts at element `first` and at `first_byte`.
  const auto write = [&](int64_t first, int64_t first_byte, int64_t x, int64_t count,
                         auto has_one_result, auto input_loader, auto mask_loader,
                         auto result_loader) INLINED {
    const auto reader = [&](const void* data) INLINED {
      const Real* const own = static_cast<const Real*>(data);
      const V shared = splat<V>(has_one_result && own ? own[plane] : 0);
      return [=, origin = plane * length + x](int64_t i) INLINED {
        return has_one_result ? shared : result_loader.template get<V>(own, origin + i);
      };
    };
    const auto scale = reader(given.scale), center = reader(given.center),
               shift = reader(given.shift);
    const auto element = [=](int64_t i)
                             INLINED { return input_loader.template get<V>(input, first + x + i); };
    const uint8_t* const presence = mask.data;
    T* const target = output + first + x;
    Real starts[kPiece];
    store(starts, V{});  // For -Wmaybe-uninitialized.
    if (gradient.has_start()) {
      for_each_vector<kLanesOf<V>>(count, [&](int64_t i, int) INLINED {
        store(starts + i, gradient.start(element(i), center(i)));
      });
    }
    for_each_vector<kLanesOf<V>>(count, [&](int64_t i, int lanes) INLINED {
      if (G::kReadsInput) prefetch_ahead_of(input + first + x + i);
      V v = gradient.at(
          G::kReadsInput ? element(i) : V{}, gradient.has_start() ? load<V>(starts + i) : V{},
          {scale(i), G::kReadsInput ? center(i) : V{}, G::kReadsCounts ? shift(i) : V{}});
      if (reads_mask)
        v = keep(mask_loader.template get<SignedOf<V>>(presence, first_byte + x + i) > 0, v);
      prefetch_ahead_of(target + i);
      store(target + i, v, lanes);
    });
  };
  const T* model = nullptr;  // A mean's gradient is the same in all present runs of a plane.
  for (int64_t first = begin * length; first < end * length; first += length) {
    const int64_t first_byte = (mask_plane * runs + run) * mask_length;
    if (!mask.has_channels && mask.data[first_byte] == 0) {
      std::memset(output + first, 0, length * sizeof(T));
    } else if (!G::kReadsInput && !reads_mask && model != nullptr) {
      std::memcpy(output + first, model, length * sizeof(T));
    } else if (model = output + first; length < kLanesOf<V>) {
      write(first, first_byte, 0, length, is_planar, elements, bytes, results);
    } else {
      for (int64_t next = 0; next < length; next += kPiece) {
        const int64_t x = std::min(next, length - kLanesOf<V>),
                      count = std::min(kPiece, length - x);
        const Adjacent whole;
        is_planar ? write(first, first_byte, x, count, std::true_type{}, whole, whole, whole)
                  : write(first, first_byte, x, count, std::false_type{}, whole, whole, whole);
      }
    }
    if (++run < runs) continue;
    run = 0, model = nullptr;
    if (++plane == (mask_plane + 1) * mask.repeats) ++mask_plane;
  }
}

// The gradient's own factors, which `room` holds, in place of the given ones.
template <class G>
Coefficients prepared(const Geometry& g, const G& gradient, const Coefficients& given, Mask mask,
                      Scratch& room) {
  using Real = typename G::Real;
  const int64_t results = g.outer * g.inner;
  Real *const scale = room.reserve<Real>(3 * results), *const center = scale + results,
              *const shift = center + results;
  const auto read = [](const void* all, int64_t at, Real otherwise = 0) {
    return all == nullptr ? otherwise : static_cast<const Real*>(all)[at];
  };
  for (int64_t plane = 0, i = 0; plane < g.outer; ++plane) {
    const int64_t shared = plane / mask.repeats;
    for (int64_t channel = 0; channel < g.inner; ++channel, ++i) {
      const Factors<Real> f = gradient.factors(
          {read(given.scale, i), read(given.center, i), read(given.shift, i)},
          read(given.counts, mask.has_channels ? shared * g.inner + channel : shared,
               g.input_volume()));
      scale[i] = f.scale, center[i] = f.center, shift[i] = f.shift;
    }
  }
  return {scale, center, shift};
}

}  // namespace

void Kernels::statistic_gradient(const Geometry& g, DType dtype, Formula formula,
                                 Coefficients given, const void* input, Mask mask,
                                 void* output) const {
  const int64_t length = g.inner == 1 ? g.input_volume() : g.inner;
  Gradients::visit(formula.place, [&](auto entry) {
    with_float_type(dtype, [&](auto element) {
      using T = decltype(element);
      using G = Chosen<decltype(entry), VectorLanes<Math<T>>>;
      const G gradient(formula);
      Scratch room;
      if constexpr (G::kReadsCounts) given = prepared(g, gradient, given, mask, room);
      const auto write = [&](int64_t begin, int64_t end) {
        write_runs(g, gradient, given, static_cast<const T*>(input), mask, static_cast<T*>(output),
                   begin, end);
      };
      parallel_for(g.outer * g.input_volume() * g.inner / length,
                   ceil_div(kParallelElements, length), write);
    });
  });
}

}  // namespace torchpool
