// The order statistics of sliding windows: a quantile, whose derivatives are those of the maximum,
// and the mode. A `footprint` has a '1' or a '0' for each tap, in the kernel's order, or is empty.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/pooling_call.h"

namespace torchpool::ops {

// Empty for a window that has all its taps.
inline std::vector<uint8_t> footprint_bytes(std::string_view footprint,
                                            const WindowArguments& arguments) {
  TORCH_CHECK_VALUE(arguments.mode != "adaptive",
                    "an order statistic needs sliding windows, got mode adaptive");
  if (footprint.empty()) return {};
  c10::SymInt taps = 1;
  for (const c10::SymInt& kernel : arguments.size) taps *= kernel;
  const int64_t length = static_cast<int64_t>(footprint.size());
  const int64_t ones = std::count(footprint.begin(), footprint.end(), '1');
  const int64_t zeros = std::count(footprint.begin(), footprint.end(), '0');
  TORCH_CHECK_VALUE(taps == length && ones + zeros == length && ones > 0,
                    "footprint must be a 0 or a 1 for each tap of ", arguments.size,
                    ", and not all 0, got ", footprint);
  std::vector<uint8_t> bytes(zeros > 0 ? length : 0);
  for (size_t tap = 0; tap < bytes.size(); ++tap) bytes[tap] = footprint[tap] == '1';
  return bytes;
}

inline Footprint footprint_of(const std::vector<uint8_t>& bytes) {
  return {bytes.empty() ? nullptr : bytes.data()};
}

inline std::tuple<Tensor, Tensor> quantiles(const Tensor& input, const OptionalMask& mask,
                                            const WindowArguments& arguments, Quantile quantile,
                                            std::string_view footprint, Winners winners) {
  const double q = quantile.q;
  TORCH_CHECK_VALUE(0 <= q && q <= 1, "q must be between 0 and 1, got ", q);
  TORCH_CHECK_VALUE(!quantile.is_extremum || q == 0 || q == 1,
                    "the q of an extremum must be 0 or 1, got ", q);
  PoolingCall call(input, mask, Types::NumbersAndBool, arguments, winners);
  const std::vector<uint8_t> has_tap = footprint_bytes(footprint, arguments);
  const Tensor output = call.allocate(input.scalar_type()), taps = call.allocate_winners();
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    kernels.quantile_pool(g, dtype, quantile, footprint_of(has_tap),
                          call.windows.layout().dense(input).const_data_ptr(), bytes,
                          output.mutable_data_ptr(), data_or_null(taps));
  });
  return {output, taps};
}

inline Tensor quantile_pool(const Tensor& input, const OptionalMask& mask,
                            const WindowArguments& arguments, std::string_view footprint, double q,
                            bool is_extremum) {
  return std::get<0>(quantiles(input, mask, arguments, {q, is_extremum}, footprint, Winners::None));
}

inline auto quantile_pool_with_taps(const Tensor& input, const OptionalMask& mask,
                                    const WindowArguments& arguments, std::string_view footprint,
                                    double q, bool is_extremum) {
  return quantiles(input, mask, arguments, {q, is_extremum}, footprint, Winners::Taps);
}

inline Tensor mode_pool(const Tensor& input, const OptionalMask& mask,
                        const WindowArguments& arguments, std::string_view footprint) {
  TORCH_CHECK_TYPE(at::isIntegralType(input.scalar_type(), /*includeBool=*/true),
                   "input must have a bool or integer type, got ", name_of(input.scalar_type()));
  PoolingCall call(input, mask, Types::NumbersAndBool, arguments);
  const std::vector<uint8_t> has_tap = footprint_bytes(footprint, arguments);
  const Tensor output = call.allocate(input.scalar_type());
  call.run(output, [&](const Kernels& kernels, const Geometry& g, DType dtype, Mask bytes) {
    kernels.mode_pool(g, dtype, footprint_of(has_tap),
                      call.windows.layout().dense(input).const_data_ptr(), bytes,
                      output.mutable_data_ptr());
  });
  return output;
}

}  // namespace torchpool::ops
