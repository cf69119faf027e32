// The few windows that most models use, channels-first, straight from one tensor to the other.
#include "cpu/cpu_kernels.h"
#include "cpu/maxima.h"
#include "cpu/strips/kernels.h"
#include "cpu/sums.h"

namespace torchpool::cpu {
namespace {

template <class R>
void run_strips(void (*kernel)(const StripWork<R>&, const Band&), const R& reduction,
                const Operands& operands) {
  const Bands bands(operands, R::kLanes, sizeof(typename R::Element));
  const std::vector<Strips<R>> strips = list_strips<R>(operands);
  bands.share_out([&](int64_t begin, int64_t end) {
    float row_scales[Bands::kMaxRows + 2];
    const StripWork<R> work{reduction, bands.source, bands.target, strips, row_scales};
    Interval<int64_t> listed{0, 0};
    bands.for_each(begin, end, [&](const Band& band) {
      const int64_t first = operands.divisor.fixed != 0 ? 0 : band.begin;
      const int64_t last = first + band.end - band.begin;
      if (R::kDivides && (first != listed.begin || last > listed.end)) {
        listed = {first, last};
        for (int64_t y = first - 1; y <= last; ++y) {
          const float share = divisor_share(operands, 1, y);
          row_scales[y - first + 1] = operands.transposed ? 1 / share : share;
        }
      }
      kernel(work, band);
    });
  });
}

// Calls f(square, element) and returns true, if these windows and this type have kernels. Only the
// types that models are trained in earn their build time.
template <class F>
bool with_square(DType dtype, const Operands& operands, const F& f) {
  const auto any_square = [&](auto element) {
    const auto is = [&](auto square) {
      return square.describes(operands.geometry) && (f(square, element), true);
    };
    return !operands.geometry.index_taps && Bands::suit(operands, sizeof(element)) &&
           (is(Square<2, 2, 0>{}) || is(Square<2, 2, 0, 2>{}) || is(Square<3, 2, 0>{}) ||
            is(Square<3, 2, 1>{}) || is(Square<3, 1, 1>{}));
  };
  return dtype == DType::Float32 ? any_square(float{})
                                 : dtype == DType::BFloat16 && any_square(BFloat16{});
}

// At stride 2, a vector of bfloat16 already is two phases of floats.
template <class S, class T>
using SumOf = std::conditional_t<S::kStride == 1 && kIs16BitFloat<T>, PackedSum<T>, Sum<T>>;

}  // namespace

bool max_pool_in_strips(DType dtype, Extremum extremum, const Operands& operands) {
  // As integers, both 16-bit floats have the same kernels.
  const DType kernel_type = dtype == DType::Float16 ? DType::BFloat16 : dtype;
  return with_square(kernel_type, operands, [&](auto square, auto element) {
    const auto run = [&](auto reduction) {
      run_strips(reduce_strips<decltype(square), decltype(reduction)>, reduction, operands);
    };
    if constexpr (kIs16BitFloat<decltype(element)>) {
      const Order order = integer_order(dtype, extremum);
      operands.output_taps ? run(PackedMaxWithTaps(order)) : run(Max<int16_t>(order));
    } else {
      const Order order = float_order<float>(extremum);
      operands.output_taps ? run(MaxWithTaps<float>(order)) : run(Max<float>(order));
    }
  });
}

bool scatter_in_strips(DType dtype, const Operands& operands) {
  return with_square(dtype, operands, [&](auto square, auto element) {
    using S = typename decltype(square)::Flat;
    using R = SumOfChosen<decltype(element), SumOf<S, decltype(element)>>;
    run_strips(transpose_strips<S, R>, R{}, operands);
  });
}

bool average_in_strips(DType dtype, const Operands& operands) {
  return with_square(dtype, operands, [&](auto square, auto element) {
    using S = decltype(square);
    using R = SumOf<S, decltype(element)>;
    run_strips(operands.transposed ? transpose_strips<typename S::Flat, R> : reduce_strips<S, R>,
               R{}, operands);
  });
}

}  // namespace torchpool::cpu
