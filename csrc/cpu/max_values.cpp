// Max and min pooling without taps. Types of one width share kernels, through their Order.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {

void max_pool_values(const Geometry& g, DType dtype, Extremum extremum, Source input,
                     void* output) {
  const auto run = [&](auto lane, uint64_t max_flip, uint64_t min_flip, uint16_t nan_codes = 0) {
    using Bits = Unsigned<sizeof(lane)>;
    const Order<Bits> order{static_cast<Bits>(extremum == Extremum::Max ? max_flip : min_flip),
                            static_cast<Bits>(nan_codes != 0 ? 0x7fff : 0),
                            static_cast<Bits>(nan_codes)};
    reduce(Max<decltype(lane)>(order), {g}, {input, output});
  };
  constexpr uint64_t kAll = ~uint64_t{0};
  switch (dtype) {
      // clang-format off
    case DType::Float32: return run(float{}, 0, uint64_t{1} << 31);
    case DType::Float64: return run(double{}, 0, uint64_t{1} << 63);
    case DType::Float16: return run(int16_t{}, 0, kAll, 0x3ff);
    case DType::BFloat16: return run(int16_t{}, 0, kAll, 0x7f);
    case DType::Bool: return run(uint8_t{}, 0, 1);
    case DType::UInt8: return run(uint8_t{}, 0, kAll);
    case DType::Int8: return run(uint8_t{}, 0x80, 0x7f);
    case DType::Int16: return run(int16_t{}, 0, kAll);
    case DType::Int32: return run(int32_t{}, 0, kAll);
    case DType::Int64: return run(int64_t{}, 0, kAll);
      // clang-format on
  }
}

}  // namespace torchpool::cpu
