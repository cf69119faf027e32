// Quantiles, and with them medians and the extrema over a footprint.
#include "cuda/kernels/network_kernel.cuh"
#include "cuda/kernels/order_statistic.cuh"

namespace torchpool {
using namespace cuda;
namespace {

struct Quantiles {
  static constexpr bool kHasTaps = true;

  Quantile quantile;

  double passes(int64_t taps) const { return quantile.is_extremum ? 1 : 2 + std::log2(taps); }

  // Quantile::rank without a conversion from double: 2^52 rounds what is added to it, to the
  // nearest integer, which its low bits then hold.
  template <class Int>
  TORCHPOOL_DEVICE Int rank(Int count) const {
    const double exact = quantile.q * (count - 1), sum = 0x1p52 + exact;
    return reinterpret<int64_t>(sum) - reinterpret<int64_t>(0x1p52) - (sum - 0x1p52 > exact);
  }

  template <class Bits>
  TORCHPOOL_DEVICE Bits of_sorted(const SortedWindow<Bits>& window) const {
    return window.at(rank(window.count));
  }

  // Halves the range that holds the result, and shrinks it to the keys in it.
  template <class Int, class Bits>
  TORCHPOOL_DEVICE Bits of_unsorted(const DirectWindow<Quantiles, Int, Bits>& window,
                                    const Order& order, Bits empty) const {
    Int count = 0;
    Bits low = kHighestKey<Bits>, high = 0;
    window.for_each([&](Bits key, Int) {
      ++count, low = key < low ? key : low, high = key > high ? key : high;
    });
    if (count == 0) return empty;
    if (quantile.is_extremum || order.is_nan_key(high)) return high;
    const Int place = rank(count);
    while (low < high) {
      const Bits middle = low + (high - low) / 2;
      Bits below = low, above = high;
      Int lower = 0;
      window.template for_each</*kMayHoldNan=*/false>([&](Bits key, Int) {
        lower += key <= middle;
        below = key <= middle && key > below ? key : below;
        above = key > middle && key < above ? key : above;
      });
      lower > place ? high = below : low = above;
    }
    return low;
  }
};

}  // namespace

void Kernels::quantile_pool(const Geometry& g, DType dtype, Quantile quantile, Footprint footprint,
                            const void* input, Mask mask, void* output, void* taps) const {
  const Order order(dtype, quantile.is_extremum, quantile.is_extremum && quantile.q == 0);
  const OrderOperands operands{order, input, MaskReader(g, mask), output, taps};
  const std::optional<Patch> patch = fits_float(dtype) && offsets_fit(g, 1, limits())
                                         ? plan_patch(g, quantile, footprint)
                                         : std::nullopt;
  if (!patch) return order_statistic(Quantiles{quantile}, operands, g, footprint);
  for_each_part(operands, g, [&](const OrderJob<int>& job, const Geometry& part) {
    launch_networks(job, dtype, part, *patch);
  });
}

}  // namespace torchpool
