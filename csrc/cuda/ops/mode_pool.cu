// The most frequent value of each window.
#include "cuda/kernels/order_statistic.cuh"

namespace torchpool {
using namespace cuda;
namespace {

struct Modes {
  static constexpr bool kHasTaps = false;

  // One for each distinct value: between the few of labels and the many of noise.
  double passes(int64_t taps) const { return 2 + taps / 16.0; }

  template <class Bits>
  TORCHPOOL_DEVICE Bits of_sorted(const SortedWindow<Bits>& window) const {
    Bits mode = 0, previous = 0;
    int most = 0, count = 0;
    window.for_each([&](Bits key) {
      count = key == previous ? count + 1 : 1;
      if (count > most) most = count, mode = key;
      previous = key;
    });
    return mode;
  }

  // Each pass counts the lowest key that is left, until the rest are too few to win.
  template <class Int, class Bits>
  TORCHPOOL_DEVICE Bits of_unsorted(const DirectWindow<Modes, Int, Bits>& window, const Order&,
                                    Bits empty) const {
    Bits mode = empty, floor = 0;
    for (Int most = 0;;) {
      Bits lowest = kHighestKey<Bits>;
      Int left = 0, count = 0;
      window.template for_each</*kMayHoldNan=*/false>([&](Bits key, Int) {
        if (key < floor) return;
        if (key < lowest) lowest = key, count = 0;
        ++left, count += key == lowest;
      });
      if (count > most) most = count, mode = lowest;
      if (left - count <= most) return mode;
      floor = lowest + 1;
    }
  }
};

}  // namespace

void Kernels::mode_pool(const Geometry& g, DType dtype, Footprint footprint, const void* input,
                        Mask mask, void* output) const {
  order_statistic(Modes{}, {Order(dtype), input, MaskReader(g, mask), output, nullptr}, g,
                  footprint);
}

}  // namespace torchpool
