// The CPU back end. It is compiled once for each instruction set, into a module of its own.
#pragma once

#include "cpu/operands.h"

namespace torchpool::cpu {

class CpuKernels final : public Kernels {
 public:
  bool reads_slices() const override { return true; }
  void max_pool(const Geometry&, DType, Extremum, Source, void*, void*) const override;
  void scatter_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void gather_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void taps_to_indices(const Geometry&, const uint8_t*, int64_t*) const override;
  void avg_pool(const Geometry&, DType, Divisor, Source, void*) const override;
  void avg_pool_transpose(const Geometry&, DType, Divisor, Source, void*) const override;
  bool unpool(const UnpoolGeometry&, int, const void*, const int64_t*, void*) const override;
  bool unpool_transpose(const UnpoolGeometry&, int, const void*, const int64_t*,
                        void*) const override;
  void dilate(const DilateGeometry&, int, const void*, const void*, void*) const override;
};

// Parts of the above that have a file of their own.
void max_pool_values(DType, Extremum, const Operands&);
void max_pool_scalar(const Geometry&, DType, Extremum, Source input, void* output, void* taps);
void avg_pool_integers(const Geometry&, DType, Divisor, Source input, void* output);
void global_transpose(DType, const Operands&);
void scatter_by_address(const Geometry&, DType, const void* values, const void* taps, void* output);

// These return false, having done nothing, for windows that do not suit them.
bool max_pool_in_strips(DType, Extremum, const Operands&);
bool scatter_in_strips(DType, const Operands&);
bool average_in_strips(DType, const Operands&);
bool spread_average(DType, const Operands&);
bool scatter_staged(DType, const Operands&);

}  // namespace torchpool::cpu
