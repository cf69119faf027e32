#include "ops/layout.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/safe_numerics.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "ops/checks.h"

namespace torchpool::ops {
namespace {

// Touching a fresh buffer 4 KB at a time can cost more than the kernel that fills it.
void prefer_huge_pages([[maybe_unused]] const at::Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (tensor.nbytes() < 2 * kHugePage) return;
  const auto address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  const uintptr_t begin = (address + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (address + tensor.nbytes()) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace

Layout::Layout(const at::Tensor& tensor, int64_t dim, int64_t rank, bool channels_last)
    : ndim_(tensor.dim()), dim_(dim), rank_(rank), channels_last_(channels_last) {
  TORCH_CHECK_VALUE(rank >= 0 && dim >= channels_last && dim <= ndim_ - rank, "cannot pool ", rank,
                    " dimensions from dim ", dim, channels_last ? ", channels-last," : "",
                    " of a tensor of shape ", tensor.sym_sizes());
}

int64_t Layout::dim_at(int64_t place) const {
  if (!channels_last_ || place < dim_ - 1) return place;
  return place == ndim_ - 1 ? dim_ - 1 : place + 1;
}

c10::SymIntArrayRef Layout::pooled_sizes(const at::Tensor& tensor) const {
  return tensor.sym_sizes().slice(dim_, rank_);
}

int64_t Layout::product(const at::Tensor& tensor, int64_t begin_place, int64_t end_place) const {
  int64_t result = 1;
  for (int64_t place = begin_place; place < end_place; ++place)
    result *= tensor.size(dim_at(place));
  return result;
}

int64_t Layout::outer(const at::Tensor& tensor) const {
  return product(tensor, 0, first_pooled_place());
}

int64_t Layout::inner(const at::Tensor& tensor) const {
  return product(tensor, first_inner_place(), ndim_);
}

c10::SymDimVector Layout::with_pooled(const at::Tensor& like, c10::SymIntArrayRef pooled) const {
  c10::SymDimVector sizes(like.sym_sizes());
  std::copy(pooled.begin(), pooled.end(), sizes.begin() + dim_);
  return sizes;
}

void Layout::check(const char* name, const at::Tensor& operand, at::ScalarType type,
                   const at::Tensor& like, c10::SymIntArrayRef pooled) const {
  check_operand(name, operand, type, like.device(), with_pooled(like, pooled));
}

at::Tensor Layout::allocate(const at::Tensor& like, c10::SymIntArrayRef pooled,
                            at::ScalarType type) const {
  return allocate(with_pooled(like, pooled), like.options().dtype(type));
}

at::Tensor Layout::allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options) const {
  c10::SymDimVector strides(ndim_);
  c10::SymInt stride = 1;
  for (int64_t place = ndim_ - 1; place >= 0; --place) {
    // torch 2.11 cannot trace a DTensor whose strides hold a symbolic maximum.
    const c10::SymInt& size = sizes[dim_at(place)];
    const c10::SymInt length = size.is_symbolic() ? size : size.max(1);
    int64_t next;
    TORCH_CHECK_VALUE(stride.is_symbolic() || length.is_symbolic() ||
                          !c10::mul_overflows(stride.expect_int(), length.expect_int(), &next),
                      "a result of shape ", sizes, " has more than 2^63-1 elements");
    strides[dim_at(place)] = stride;
    stride *= length;
  }
  if (!options.device().is_cpu()) return at::empty_strided_symint(sizes, strides, options);
  at::Tensor result = at::detail::empty_strided_cpu(C10_AS_INTARRAYREF_SLOW(sizes),
                                                    C10_AS_INTARRAYREF_SLOW(strides), options);
  prefer_huge_pages(result);
  return result;
}

std::optional<Source> Layout::as_slice(const at::Tensor& tensor) const {
  Source source{tensor.const_data_ptr()};
  int64_t place = ndim_ - 1, expected = 1;
  bool has_gaps = false;
  // The pitch of the next place outwards, or 0 if it is none that kernels can read.
  const auto take = [&](bool may_have_gap) -> int64_t {
    const int64_t dim = dim_at(place--), size = tensor.size(dim);
    const int64_t pitch = size == 1 ? expected : tensor.stride(dim);
    // Vectors are loaded from adjacent elements.
    if (pitch < expected || (pitch > expected && (!may_have_gap || expected == 1))) return 0;
    has_gaps |= pitch > expected;
    expected = pitch * size;
    return pitch;
  };
  while (place >= first_inner_place()) {
    if (take(false) == 0) return std::nullopt;
  }
  Pitches pitches;
  for (int a = kW; a >= 0; --a) {
    pitches.axis[a] = a < kAxes - rank_ ? expected : take(true);
    if (pitches.axis[a] == 0) return std::nullopt;
  }
  pitches.plane = place > 0 ? take(true) : expected;
  while (pitches.plane != 0 && place > 0) {
    if (take(false) == 0) return std::nullopt;
  }
  if (pitches.plane == 0) return std::nullopt;
  if (has_gaps) source.pitches = pitches;
  if (place == 0 && tensor.size(dim_at(0)) > 1 && tensor.stride(dim_at(0)) != expected) {
    source.batches = tensor.size(dim_at(0));
    source.batch_pitch = tensor.stride(dim_at(0));
  }
  return source;
}

bool Layout::is_dense(const at::Tensor& tensor) const {
  if (!channels_last_) return tensor.is_contiguous();
  const std::optional<Source> slice = as_slice(tensor);
  return slice && slice->batches == 1 && slice->pitches.plane == 0;
}

at::Tensor Layout::dense(const at::Tensor& tensor) const {
  if (is_dense(tensor)) return tensor;
  return allocate(tensor, pooled_sizes(tensor), tensor.scalar_type()).copy_(tensor);
}

std::pair<at::Tensor, Source> Layout::source(const at::Tensor& tensor, const Kernels& kernels,
                                             const Geometry& geometry, Mask mask,
                                             bool is_input) const {
  const std::optional<Source> slice = mask.data == nullptr ? as_slice(tensor) : std::nullopt;
  if (slice && kernels.reads(geometry, *slice, is_input)) return {tensor, *slice};
  const at::Tensor copy = dense(tensor);
  return {copy, Source{copy.const_data_ptr()}};
}

}  // namespace torchpool::ops
