// Unpooling. Pooled elements first claim their targets with an integer atomic max of their own
// offset plus one, so the last of duplicates wins whatever order the threads run in.
#undef NDEBUG  // The check of the indices is not for debugging.
#include <cassert>

#include "cuda/kernels/divider.cuh"
#include "cuda/kernels/launch.cuh"

namespace torchpool {
using namespace cuda;
namespace {

template <class Int>
using Claim = std::conditional_t<sizeof(Int) == 4, unsigned, unsigned long long>;

template <class Int>
struct Targets {
  const int64_t* indices;
  Divider<Int> inner, pooled;
  Int unpooled;

  // The offset that pooled element `i` moves to, or kNoIndex.
  TORCHPOOL_DEVICE Int of(Int i, int64_t index) const {
    if (index < 0 || index >= unpooled) return kNoIndex;
    const Int channel = inner.peel(i);
    pooled.peel(i);
    return (i * unpooled + static_cast<Int>(index)) * inner.divisor() + channel;
  }
};

template <class Int>
__global__ void __launch_bounds__(kBlock)
    claim_kernel(Int count, const Targets<Int> targets, Claim<Int>* claims) {
  for_each_element(
      count, [&](Int i) { return targets.indices[i]; },
      [&](Int i, int64_t index) {
        const Int target = targets.of(i, index);
        assert((target != kNoIndex || index == kNoIndex) &&
               "max_unpool: indices must be -1 or within the output; check output_size");
        if (target != kNoIndex) atomicMax(claims + target, static_cast<Claim<Int>>(i + 1));
      });
}

template <class Int, class T>
__global__ void __launch_bounds__(kBlock)
    unpool_kernel(Int count, const Claim<Int>* claims, const T* values, T* output) {
  for_each_element(
      count, [&](Int i) { return claims[i]; },
      [&](Int i, Claim<Int> claim) { output[i] = claim == 0 ? T{0} : values[claim - 1]; });
}

template <class Int, class T>
__global__ void __launch_bounds__(kBlock)
    unpool_transpose_kernel(Int count, const Targets<Int> targets, const Claim<Int>* claims,
                            const T* input, T* output) {
  for_each_element(
      count, [&](Int i) { return targets.of(i, targets.indices[i]); },
      [&](Int i, Int target) {
        const bool won = target != kNoIndex && static_cast<Int>(claims[target]) == i + 1;
        output[i] = won ? input[target] : T{0};
      });
}

template <bool kTransposed>
void move_by_index(const UnpoolGeometry& g, int element_size, const void* from,
                   const int64_t* indices, void* to) {
  const int64_t pooled = g.outer * g.pooled * g.inner, unpooled = g.outer * g.unpooled * g.inner;
  with_offset_type(std::max(pooled, unpooled) <= limits().max_offset, [&](auto offset) {
    using Int = decltype(offset);
    const Targets<Int> targets{indices, Divider<Int>(g.inner), Divider<Int>(g.pooled),
                               static_cast<Int>(g.unpooled)};
    const Workspace workspace = allocate(unpooled * sizeof(Claim<Int>));
    auto* const claims = static_cast<Claim<Int>*>(workspace.get());
    check(cudaMemsetAsync(claims, 0, unpooled * sizeof(Claim<Int>), current_stream()));
    launch_elementwise(claim_kernel<Int>, pooled, targets, claims);
    with_bits_type(element_size, [&](auto type) {
      using T = decltype(type);
      if constexpr (kTransposed) {
        launch_elementwise(unpool_transpose_kernel<Int, T>, pooled, targets, claims,
                           static_cast<const T*>(from), static_cast<T*>(to));
      } else {
        launch_elementwise(unpool_kernel<Int, T>, unpooled, claims, static_cast<const T*>(from),
                           static_cast<T*>(to));
      }
    });
  });
}

}  // namespace

bool Kernels::unpool(const UnpoolGeometry& g, int element_size, const void* values,
                     const int64_t* indices, void* output) const {
  move_by_index<false>(g, element_size, values, indices, output);
  return true;
}

bool Kernels::unpool_transpose(const UnpoolGeometry& g, int element_size, const void* input,
                               const int64_t* indices, void* output) const {
  move_by_index<true>(g, element_size, input, indices, output);
  return true;
}

}  // namespace torchpool
