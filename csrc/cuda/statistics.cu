// Variance with mean, the generalised mean, and the gradients of global statistics.
#include "cuda/backend.h"
#include "cuda/masked_reductions.cuh"

namespace torchpool::cuda {
namespace {

// A thread takes N adjacent elements, which lie in one pixel or, without channels, in one volume.
template <class Int, class T, int N>
__global__ void __launch_bounds__(kBlock)
    gradient_kernel(Int count, const Divider<Int> channels, const Divider<Int> volume,
                    const StatisticGradient gradient, const T* input, const MaskReader mask,
                    T* output) {
  using Real = Math<T>;
  using Gem = PowerMean<Real>;
  struct Fetched {
    Pack<T, N> x;
    uint32_t presence;
  };
  const auto fetch = [&](Int i) {
    return Fetched{input == nullptr ? Pack<T, N>{} : Pack<T, N>::load(input + i * N),
                   mask.load<N>(i * N)};
  };
  const double* const exponent = gradient.power.exponent;
  const Real p = exponent == nullptr ? 0 : Gem::exponent(*exponent), eps = gradient.power.eps;
  for_each_element(count, fetch, [&](Int i, const Fetched& f) {
    Int plane = i * N;
    const Int channel = channels.peel(plane);
    volume.peel(plane);
    const Int result = plane * channels.divisor() + channel, step = channels.divisor() > 1;
    narrow_each<T, N>([&](int lane) -> Real {
      const auto own = [&](const void* all) {
        return static_cast<const Real*>(all)[result + lane * step];
      };
      const Real x = widen(f.x[lane]);
      Real value = own(gradient.scale);
      if (exponent != nullptr) {
        value *= Gem::derivative(
            x, Gem::Math::exp2(Gem::log_derivative(x, own(gradient.center), p)), eps);
      } else if (input != nullptr) {
        const Real present = gradient.counts == nullptr
                                 ? volume.divisor()
                                 : static_cast<const Real*>(gradient.counts)[mask.volume_of(
                                       plane, channels.divisor(), channel + lane * step)];
        const Real slope = gradient.slope(result + lane * step, present);
        value = (slope == 0 ? 0 : slope * (x - own(gradient.center))) +
                gradient.intercept(result + lane * step, present);
      }
      return f.presence >> lane & 1 ? value : 0;
    }).store(output + i * N);
  });
}

}  // namespace

void CudaKernels::var_mean_pool(const Geometry& g, DType dtype, double correction,
                                const void* input, Mask mask, void* variance, void* mean) const {
  with_float_type(dtype, [&](auto type) {
    reduce_masked<VarMean<decltype(type)>>(g, mask, limits_, correction, input, variance, mean);
  });
}

void CudaKernels::gem_pool(const Geometry& g, DType dtype, Power power, const void* input,
                           Mask mask, void* mean, void* slope) const {
  with_float_type(dtype, [&](auto type) {
    reduce_masked<Gem<decltype(type)>>(g, mask, limits_, power, input, mean, slope);
  });
}

void CudaKernels::statistic_gradient(const Geometry& g, DType dtype,
                                     const StatisticGradient& gradient, const void* input,
                                     Mask mask, void* output) const {
  with_float_type(dtype, [&](auto type) {
    with_offset_type(offsets_fit(g, g.outer, limits_), [&](auto offset) {
      using T = decltype(type);
      using Int = decltype(offset);
      const auto run = [&](auto kernel, int lanes) {
        launch_elementwise(kernel, result_count(g, /*transposed=*/true) / lanes, limits_,
                           Divider<Int>(g.inner), Divider<Int>(g.input_volume()), gradient,
                           static_cast<const T*>(input), MaskReader(g, mask),
                           static_cast<T*>(output));
      };
      if constexpr (sizeof(Int) == 4 && sizeof(T) <= 4) {
        const auto addresses =
            reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
        const int64_t run_length = g.inner > 1 ? g.inner : g.input_volume();
        if (run_length % 4 == 0 && addresses % (4 * sizeof(T)) == 0)
          return run(gradient_kernel<Int, T, 4>, 4);
      }
      run(gradient_kernel<Int, T, 1>, 1);
    });
  });
}

}  // namespace torchpool::cuda
