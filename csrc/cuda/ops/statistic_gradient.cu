#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mask.cuh"
#include "reductions/statistics.h"

namespace torchpool {
using namespace cuda;
namespace {

// A thread takes N adjacent elements, which lie in one pixel or, without channels, in one volume.
template <class G, class Int, class T, int N>
__global__ void __launch_bounds__(kBlock)
    gradient_kernel(Int count, const Divider<Int> channels, const Divider<Int> volume,
                    const Formula formula, const Coefficients given, const T* input,
                    const MaskReader mask, T* output) {
  using Real = Math<T>;
  struct Fetched {
    Pack<T, N> x;
    uint32_t presence;
  };
  const auto fetch = [&](Int i) {
    return Fetched{G::kReadsInput ? Pack<T, N>::load(input + i * N) : Pack<T, N>{},
                   mask.load<N>(i * N)};
  };
  const G gradient(formula);
  for_each_element(count, fetch, [&](Int i, const Fetched& fetched) {
    Int plane = i * N;
    const Int channel = channels.peel(plane);
    volume.peel(plane);
    const Int result = plane * channels.divisor() + channel, step = channels.divisor() > 1;
    narrow_each<T, N>([&](int lane) -> Real {
      const auto own = [&](const void* all, bool is_given) -> Real {
        return is_given ? static_cast<const Real*>(all)[result + lane * step] : 0;
      };
      Factors<Real> f{own(given.scale, true), own(given.center, G::kReadsInput),
                      own(given.shift, G::kReadsCounts && given.shift != nullptr)};
      if constexpr (G::kReadsCounts) {
        const auto* const counts = static_cast<const Real*>(given.counts);
        const Int shared = mask.volume_of(plane, channels.divisor(), channel + lane * step);
        f = gradient.factors(f, counts == nullptr ? volume.divisor() : counts[shared]);
      }
      const Real x = widen(fetched.x[lane]), value = gradient.at(x, gradient.start(x, f.center), f);
      return fetched.presence >> lane & 1 ? value : 0;
    }).store(output + i * N);
  });
}

template <class G, class T>
void launch_gradient(const Geometry& g, Formula formula, Coefficients given, const T* input,
                     Mask mask, T* output) {
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    const auto run = [&](auto kernel, int lanes) {
      launch_elementwise(kernel, result_count(g, /*transposed=*/true) / lanes,
                         Divider<Int>(g.inner), Divider<Int>(g.input_volume()), formula, given,
                         input, MaskReader(g, mask), output);
    };
    if constexpr (sizeof(Int) == 4 && sizeof(T) <= 4) {
      const auto addresses =
          reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
      const int64_t run_length = g.inner > 1 ? g.inner : g.input_volume();
      if (run_length % 4 == 0 && addresses % (4 * sizeof(T)) == 0)
        return run(gradient_kernel<G, Int, T, 4>, 4);
    }
    run(gradient_kernel<G, Int, T, 1>, 1);
  });
}

}  // namespace

void Kernels::statistic_gradient(const Geometry& g, DType dtype, Formula formula,
                                 Coefficients given, const void* input, Mask mask,
                                 void* output) const {
  Gradients::visit(formula.place, [&](auto entry) {
    with_float_type(dtype, [&](auto type) {
      using T = decltype(type);
      launch_gradient<Chosen<decltype(entry), ScalarLanes<Math<T>>>>(
          g, formula, given, static_cast<const T*>(input), mask, static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool
