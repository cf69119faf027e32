// The gradients of global statistics, in one pass over the input and its mask.
#include <vector>

#include "cpu/backend.h"
#include "cpu/coverage.h"
#include "cpu/runtime.h"
#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"
#include "reductions/power_mean.h"

namespace torchpool::cpu {
namespace {

enum class Formula { Mean, Variance, Gem };

constexpr int64_t kPiece = 256;

// A *run* is the elements that lie together and differ in one way: a plane's pixels if there is one
// channel, and otherwise a pixel's channels.
template <class T, Formula kFormula>
void write_runs(const Geometry& g, const StatisticGradient& gradient, const T* input, Mask mask,
                T* output, int64_t begin, int64_t end) {
  using Real = Math<T>;
  using V = Vec<Real>;
  using Gem = PowerMean<Real, V, BitsOf<V>, Isa>;
  note_variant([] {});
  const bool is_planar = g.inner == 1;
  const int64_t length = is_planar ? g.input_volume() : g.inner;
  const int64_t runs = is_planar ? 1 : g.input_volume();  // Of a plane.
  const int64_t mask_length = mask.has_channels ? length : 1;
  const Real p = kFormula == Formula::Gem ? Gem::exponent(*gradient.power.exponent) : 0;
  const int whole_p = Gem::is_small_whole(p - 1) ? p : 0;
  const Real eps = gradient.power.eps;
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
    const auto scale = reader(gradient.scale), center = reader(gradient.center),
               shift = reader(gradient.shift);
    const auto element = [=](int64_t i)
                             INLINED { return input_loader.template get<V>(input, first + x + i); };
    const uint8_t* const presence = mask.data;
    T* const target = output + first + x;
    Real logs[kPiece];  // The processor could not overlap the turns of one long loop.
    if constexpr (kFormula == Formula::Gem) store(logs, V{});  // For -Wmaybe-uninitialized.
    if (kFormula == Formula::Gem && whole_p == 0) {
      for_each_vector<kLanesOf<V>>(count, [&](int64_t i, int) INLINED {
        store(logs + i, Gem::log_derivative(element(i), center(i), p));
      });
    }
    for_each_vector<kLanesOf<V>>(count, [&](int64_t i, int lanes) INLINED {
      V v = scale(i);
      if constexpr (kFormula == Formula::Gem) {
        prefetch_ahead_of(input + first + x + i);
        const V power = whole_p == 0 ? Gem::Math::exp2(load<V>(logs + i))
                                     : Gem::whole_power(element(i) / center(i), whole_p - 1);
        v *= Gem::derivative(element(i), power, eps);
      }
      if constexpr (kFormula == Formula::Variance) {
        prefetch_ahead_of(input + first + x + i);
        v = Isa::multiply_add(v, keep(v != 0, element(i) - center(i)), shift(i));
      }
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
    } else if (kFormula == Formula::Mean && !reads_mask && model != nullptr) {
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

// Each result's slope, and after those its intercept.
template <class Real>
std::vector<Real> variance_factors(const Geometry& g, const StatisticGradient& gradient,
                                   Mask mask) {
  std::vector<Real> factors(2 * g.outer * g.inner);
  const Real* const counts = static_cast<const Real*>(gradient.counts);
  for (int64_t plane = 0, result = 0; plane < g.outer; ++plane) {
    const int64_t shared = plane / mask.repeats;
    for (int64_t channel = 0; channel < g.inner; ++channel, ++result) {
      const Real count = counts == nullptr
                             ? g.input_volume()
                             : counts[mask.has_channels ? shared * g.inner + channel : shared];
      factors[result] = gradient.slope(result, count);
      factors[factors.size() / 2 + result] = gradient.intercept(result, count);
    }
  }
  return factors;
}

}  // namespace

void CpuKernels::statistic_gradient(const Geometry& g, DType dtype, const StatisticGradient& given,
                                    const void* input, Mask mask, void* output) const {
  const int64_t length = g.inner == 1 ? g.input_volume() : g.inner;
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    StatisticGradient gradient = given;
    std::vector<Math<T>> factors;
    if (given.center != nullptr && given.power.exponent == nullptr) {
      factors = variance_factors<Math<T>>(g, given, mask);
      gradient.scale = factors.data(), gradient.shift = factors.data() + factors.size() / 2;
    }
    const auto write = gradient.center == nullptr  ? write_runs<T, Formula::Mean>
                       : gradient.shift != nullptr ? write_runs<T, Formula::Variance>
                                                   : write_runs<T, Formula::Gem>;
    parallel_for(g.outer * g.input_volume() * g.inner / length, ceil_div(kParallelElements, length),
                 [&](int64_t begin, int64_t end) {
                   write(g, gradient, static_cast<const T*>(input), mask, static_cast<T*>(output),
                         begin, end);
                 });
  });
}

}  // namespace torchpool::cpu
