// Exported programs store these names and schemas, so they can only gain defaulted arguments.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/backend.h"
#include "ops/ops.h"

namespace torchpool::ops {
namespace {

template <auto* Function, class Result, class... Rest>
auto where_kernels_exist(const char* name, Result (*)(const Tensor&, Rest...)) {
  return [name](const Tensor& input, Rest... rest) -> Result {
    if (has_kernels(input.device())) return Function(input, rest...);
    // With no dispatch key, a call reaches the kernel that registration.py gives all other devices.
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(c10::str("torchpool::", name).c_str(), "")
        .template typed<Result(const Tensor&, Rest...)>()
        .redispatch(c10::DispatchKeySet(), input, rest...);
  };
}

template <auto* Function>
void define(torch::Library& library, const char* name, const char* signature) {
  library.def((std::string(name) + signature).c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name, torch::dispatch(c10::DispatchKey::Meta, TORCH_FN(*Function)));
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl(name, torch::dispatch(key, where_kernels_exist<Function>(name, Function)));
  }
}

}  // namespace

#define WINDOWS TORCHPOOL_WINDOWS_SCHEMA
#define DIVISOR "bool count_include_pad, int? divisor_override"

TORCH_LIBRARY(torchpool, m) {
  define<max_pool>(m, "_max_pool", "(Tensor input, " WINDOWS ", bool minimum) -> Tensor");
  define<max_pool_with_taps>(m, "_max_pool_with_taps",
                             "(Tensor input, " WINDOWS ", bool minimum) -> (Tensor, Tensor)");
  define<scatter_taps>(m, "_scatter_taps",
                       "(Tensor values, Tensor taps, SymInt[] input_size, " WINDOWS ") -> Tensor");
  define<gather_taps>(m, "_gather_taps", "(Tensor input, Tensor taps, " WINDOWS ") -> Tensor");
  define<taps_to_indices>(m, "_taps_to_indices",
                          "(Tensor taps, SymInt[] input_size, " WINDOWS ") -> Tensor");
  define<avg_pool>(m, "_avg_pool", "(Tensor input, " WINDOWS ", " DIVISOR ") -> Tensor");
  define<avg_pool_transpose>(m, "_avg_pool_transpose",
                             "(Tensor values, SymInt[] input_size, " WINDOWS ", " DIVISOR
                             ") -> Tensor");
  define<masked_max_pool>(m, "_masked_max_pool",
                          "(Tensor input, Tensor mask, " WINDOWS
                          ", bool minimum) -> (Tensor, Tensor)");
  define<masked_avg_pool>(m, "_masked_avg_pool",
                          "(Tensor input, Tensor mask, " WINDOWS ", " DIVISOR ") -> Tensor");
  define<median_pool>(m, "_median_pool", "(Tensor input, Tensor? mask, " WINDOWS ") -> Tensor");
  define<median_pool_with_taps>(m, "_median_pool_with_taps",
                                "(Tensor input, Tensor? mask, " WINDOWS ") -> (Tensor, Tensor)");
  define<var_mean_pool>(m, "_var_mean_pool",
                        "(Tensor input, Tensor? mask, " WINDOWS
                        ", float correction) -> (Tensor, Tensor)");
  define<pad>(m, "_pad", "(Tensor input, " WINDOWS ", str padding_mode) -> Tensor");
  define<pad_transpose>(m, "_pad_transpose",
                        "(Tensor values, SymInt[] input_size, " WINDOWS
                        ", str padding_mode) -> Tensor");
  define<unpool>(m, "_unpool",
                 "(Tensor values, Tensor indices, SymInt[] output_size, int dim, "
                 "bool channels_last) -> Tensor");
  define<unpool_windows>(m, "_unpool_windows",
                         "(Tensor values, Tensor indices, SymInt[] output_size, " WINDOWS
                         ") -> Tensor");
  define<unpool_transpose>(
      m, "_unpool_transpose",
      "(Tensor input, Tensor indices, int rank, int dim, bool channels_last) -> Tensor");
  define<dilate>(m, "_dilate",
                 "(Tensor input, SymInt[] strides, Scalar value, int? innermost) -> Tensor");
}

}  // namespace torchpool::ops
