// Runs a reduction with the kernel that its plan names.
#pragma once

#include "cuda/kernels/team_kernel.cuh"
#include "cuda/kernels/tile_kernel.cuh"

namespace torchpool::cuda {

template <Access kAccess, class Op>
void launch_with_access(const Op& op, const Plan& plan) {
  if constexpr (is_compiled(Op::kTraits, Method::Tiles, kAccess)) {
    if (plan.method == Method::Tiles) launch_tiles<kAccess>(op, plan);
  }
  if constexpr (is_compiled(Op::kTraits, Method::Teams, kAccess)) {
    if (plan.method == Method::Teams) launch_teams<int32_t, kAccess>(op, plan);
  }
}

template <class Op>
void launch_plan(const Op& op, const Plan& plan) {
  if (!plan.offsets_fit) return launch_teams<int64_t, Access::Scalar>(op, plan);
  switch (plan.access) {
    case Access::Scalar:
      return launch_with_access<Access::Scalar>(op, plan);
    case Access::Channels:
      return launch_with_access<Access::Channels>(op, plan);
    case Access::Volumes:
      return launch_with_access<Access::Volumes>(op, plan);
    case Access::Row:
      return launch_with_access<Access::Row>(op, plan);
  }
}

// Each launch has its own 64-bit base, so that offsets stay within 32 bits. All have the same size,
// so the last may repeat a few volumes.
template <class Op>
void launch_in_parts(const Op& op, const Plan& plan, int64_t outer, int64_t source_pitch) {
  const int64_t volumes = plan.geometry.outer;
  const int64_t result_pitch = result_count(plan.geometry, Op::kTransposed) / volumes;
  for (int64_t next = 0; next < outer; next += volumes) {
    const int64_t first = std::min(next, outer - volumes);
    Op part = op;
    part.advance(first * source_pitch, first * result_pitch);
    launch_plan(part, plan);
  }
}

template <class Op>
bool is_aligned(const Op& op) {
  return op.template is_aligned<Op::kTraits.lanes(Access::Channels)>();
}

// `g` has been simplified.
template <class Op>
void reduce(const Op& op, const Geometry& g) {
  const Plan plan = make_plan(g, Op::kTraits, is_aligned(op), limits());
  launch_in_parts(op, plan, g.outer, result_count(g, !Op::kTransposed) / g.outer);
}

template <class Op>
void reduce(const Op& op, const Slice& slice) {
  const Plan plan = make_plan(slice, Op::kTraits, is_aligned(op), limits());
  launch_in_parts(op, plan, slice.geometry.outer, slice.pitches.plane);
}

}  // namespace torchpool::cuda
