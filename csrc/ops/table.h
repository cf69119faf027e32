// The table of operators, from which library.cpp registers them and the Python module binds them.
// Each checks its arguments, allocates its results and, unless they are meta tensors, runs a
// kernel. Sizes are symbolic, so the same function is also the fake kernel.
#pragma once

#include "ops/avg_pool.h"
#include "ops/dilate.h"
#include "ops/flat.h"
#include "ops/fractional_max_pool.h"
#include "ops/max_pool.h"
#include "ops/pad.h"
#include "ops/quantile_pool.h"
#include "ops/statistic_pool.h"
#include "ops/unpool.h"
#include "ops/weighted_pool.h"

namespace torchpool::ops {

#define WINDOWS                                                                              \
  "int dim, str mode, SymInt[] size, SymInt[] stride, SymInt[] padding, SymInt[] dilation, " \
  "bool channels_last"
#define DIVISOR "bool count_include_pad, int? divisor_override"

template <template <class> class Listed, class Define>
void define_statistic(const char* name, const Define& define) {
  using S = Listed<ScalarLanes<float>>;
  const std::string parameters = "Tensor input, Tensor? mask, " WINDOWS;
  if constexpr (S::kParameter == nullptr) {
    define(name, flat<statistic_pool<Listed>>, parameters);
  } else {
    define(name, flat<statistic_pool<Listed, double>>, parameters + ", float " + S::kParameter);
  }
}

// Calls define(name, function, parameters) for each torchpool::_<name>. Stored programs hold these
// names and parameters, so they can only gain defaulted ones.
template <class Define>
void for_each_operator(const Define& define) {
  define("max_pool", flat<max_pool>, "Tensor input, " WINDOWS ", bool minimum");
  define("max_pool_with_taps", flat<max_pool_with_taps>, "Tensor input, " WINDOWS ", bool minimum");
  define("masked_max_pool", flat<masked_max_pool>,
         "Tensor input, Tensor mask, " WINDOWS ", bool minimum");
  define("scatter_taps", flat<scatter_taps>,
         "Tensor values, Tensor taps, SymInt[] input_size, " WINDOWS);
  define("gather_taps", flat<gather_taps>, "Tensor input, Tensor taps, " WINDOWS);
  define("taps_to_indices", flat<taps_to_indices>, "Tensor taps, SymInt[] input_size, " WINDOWS);
  define("avg_pool", flat<avg_pool>, "Tensor input, " WINDOWS ", " DIVISOR);
  define("masked_avg_pool", flat<masked_avg_pool>,
         "Tensor input, Tensor mask, " WINDOWS ", " DIVISOR);
  define("avg_pool_transpose", flat<avg_pool_transpose>,
         "Tensor values, SymInt[] input_size, " WINDOWS ", " DIVISOR);
  define("weighted_pool", flat<weighted_pool>, "Tensor input, " WINDOWS ", float[] weights");
  define("weighted_pool_transpose", flat<weighted_pool_transpose>,
         "Tensor values, SymInt[] input_size, " WINDOWS ", float[] weights");
  const std::string ordered = "Tensor input, Tensor? mask, " WINDOWS ", str footprint";
  const std::string quantile = ordered + ", float q, bool is_extremum";
  define("quantile_pool", flat<quantile_pool>, quantile);
  define("quantile_pool_with_taps", flat<quantile_pool_with_taps>, quantile);
  define("mode_pool", flat<mode_pool>, ordered);
  define_statistic<Variance>("var_mean_pool", define);
  define("pad", flat<pad>, "Tensor input, " WINDOWS ", str padding_mode");
  define("pad_transpose", flat<pad_transpose>,
         "Tensor values, SymInt[] input_size, " WINDOWS ", str padding_mode");
  define("unpool", unpool,
         "Tensor values, Tensor indices, SymInt[] output_size, int dim, bool channels_last");
  define("unpool_windows", flat<unpool_windows>,
         "Tensor values, Tensor indices, SymInt[] output_size, " WINDOWS);
  define("unpool_transpose", unpool_transpose,
         "Tensor input, Tensor indices, int rank, int dim, bool channels_last");
  define("fractional_max_pool", fractional_max_pool,
         "Tensor input, Tensor samples, int dim, SymInt[] size, SymInt[] output_size");
  define("fractional_scatter", fractional_scatter,
         "Tensor values, Tensor indices, int dim, SymInt[] size, SymInt[] input_size");
  define("fractional_gather", fractional_gather,
         "Tensor input, Tensor indices, int dim, SymInt[] size");
  define("dilate", dilate, "Tensor input, SymInt[] strides, Scalar value, int? innermost");
}

#undef WINDOWS
#undef DIVISOR

}  // namespace torchpool::ops
