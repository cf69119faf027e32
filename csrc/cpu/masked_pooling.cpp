// The reductions that take a mask, for each operation and type.
#include "cpu/backend.h"
#include "cpu/global/engine.h"
#include "cpu/reduce.h"
#include "cpu/reduction/integer_average.h"
#include "cpu/reduction/max.h"
#include "cpu/reduction/statistics.h"
#include "cpu/reduction/sum.h"
#include "cpu/with_mask.h"

namespace torchpool::cpu {
namespace {

bool is_floating(DType dtype) {
  return dtype <= DType::BFloat16;
}

// Whether float32 counts a window exactly, and no running sum along an axis is long.
bool suits_float32(const Geometry& g, DType dtype) {
  const auto is_short = [](const Axis& axis) {
    return axis.output == 1 || axis.longest(/*transposed=*/false) <= 4 * kMaxChain;
  };
  return dtype != DType::Float64 && g.kernel_volume() <= 1 << 24 &&
         std::all_of(g.axes, g.axes + kAxes, is_short);
}

template <class Narrow, class Wide, class Option>
void reduce_globally(const Geometry& g, const Operands& operands, Mask mask, Option option) {
  const auto run = [&](const auto& reduction) {
    GlobalEngine(reduction, g, mask).run([&](auto state) INLINED {
      if constexpr (std::is_same_v<Option, Divisor>) {
        return reduction.divide(state, reduction.scale_of(option.fixed));
      } else {
        return state;
      }
    });
  };
  operands.inputs[0].dtype == DType::Float64 ? run(Wide(operands, option))
                                             : run(Narrow(operands, option));
}

}  // namespace

void CpuKernels::masked_max_pool(const Geometry& g, DType dtype, Extremum extremum,
                                 const void* input, Mask mask, void* output, void* taps) const {
  const DType tap_type = g.index_taps ? DType::Int64 : DType::UInt8;
  const Operands tensors{{{input, dtype}}, {{output, dtype}, {taps, tap_type}}};
  if (is_floating(dtype) && is_global(g) && g.input_volume() < tap_limit(sizeof(float))) {
    return reduce_globally<MaskedArgmax32, MaskedArgmax64>(g, tensors, mask, extremum);
  }
  with_mask(g, tensors, mask, {}, [&](const Problem& problem, const Operands& operands) {
    if (!is_floating(dtype)) {
      reduce_by<MaskedIntegerArgmax>(problem, operands, extremum);
    } else if (dtype == DType::Float64) {
      reduce_by<MaskedArgmax64>(problem, operands, extremum);
    } else {
      reduce_by<MaskedArgmax32, MaskedArgmax64>(problem, operands, extremum);
    }
  });
}

void CpuKernels::masked_avg_pool(const Geometry& g, DType dtype, Divisor divisor, const void* input,
                                 Mask mask, void* output) const {
  const Operands tensors{{{input, dtype}}, {{output, dtype}}};
  if (is_floating(dtype) && is_global(g)) {
    return reduce_globally<MaskedAverage32, MaskedAverage64>(g, tensors, mask, divisor);
  }
  with_mask(g, tensors, mask, divisor, [&](const Problem& problem, const Operands& operands) {
    if (dtype == DType::Int64) {
      reduce_by<MaskedIntegerAverage128>(problem, operands, divisor);
    } else if (!is_floating(dtype)) {
      reduce_by<MaskedIntegerAverage64>(problem, operands, divisor);
    } else if (suits_float32(g, dtype)) {
      reduce_by<MaskedAverage32>(problem, operands, divisor);
    } else {
      reduce_by<MaskedAverage64>(problem, operands, divisor);
    }
  });
}

void CpuKernels::var_mean_pool(const Geometry& g, DType dtype, double correction, const void* input,
                               Mask mask, void* variance, void* mean) const {
  const DType result = statistic_dtype(dtype);
  const Operands tensors{{{input, dtype}}, {{variance, result}, {mean, result}}};
  if (is_global(g)) return reduce_globally<VarMean32, VarMean64>(g, tensors, mask, correction);
  with_mask(g, tensors, mask, {}, [&](const Problem& problem, const Operands& operands) {
    suits_float32(g, dtype) ? reduce_by<VarMean32>(problem, operands, correction)
                            : reduce_by<VarMean64>(problem, operands, correction);
  });
}

void CpuKernels::gem_pool(const Geometry& g, DType dtype, Power power, const void* input, Mask mask,
                          void* mean, void* slope) const {
  const DType result = statistic_dtype(dtype);
  const Operands tensors{{{input, dtype}}, {{mean, result}, {slope, result}}};
  reduce_globally<Gem<float>, Gem<double>>(g, tensors, mask, power);
}

}  // namespace torchpool::cpu
