// Runs a reduction with the kernel that its plan names.
#pragma once

#include <utility>

#include "cuda/strip_kernels.cuh"
#include "cuda/team_kernel.cuh"

namespace torchpool::cuda {

template <class Op, Walk kWalk, Access kAccess, int kWindow>
void launch_variant(const Op& op, const Plan& plan, int64_t outer, const Limits& limits) {
  if constexpr (kWalk == Walk::Fixed) {
    constexpr FixedWindow kShape = kFixedWindows[kWindow];
    constexpr int kRows = fixed_rows(Op::kTraits, kAccess, kShape.stride);
    launch_strips<FixedWalk<kShape.kernel, kShape.stride, kShape.rank, kRows>, kAccess>(op, plan,
                                                                                        outer);
  } else if constexpr (kWalk == Walk::Line) {
    launch_strips<LineWalk<line_rows(kAccess)>, kAccess>(op, plan, outer);
  } else if constexpr (kWalk == Walk::Column) {
    launch_strips<ColumnWalk, kAccess>(op, plan, outer);
  } else if constexpr (kWalk == Walk::Any) {
    launch_strips<AnyWalk, kAccess>(op, plan, outer);
  } else if (plan.offsets_fit) {
    launch_teams<int32_t, kAccess>(op, plan, outer, limits);
  } else {
    launch_teams<int64_t, Access::Scalar>(op, plan, outer, limits);
  }
}

// Variants are numbered by walk, then window, then access.
constexpr int kVariants = kWalks * kFixedWindowCount * kAccesses;

inline int variant_of(const Plan& plan) {
  const int window = plan.walk == Walk::Fixed ? plan.window : 0;
  return (static_cast<int>(plan.walk) * kFixedWindowCount + window) * kAccesses +
         static_cast<int>(plan.access);
}

template <class Op>
using Launcher = void (*)(const Op&, const Plan&, int64_t, const Limits&);

template <class Op, int kVariant>
constexpr Launcher<Op> launcher() {
  constexpr auto kAccess = static_cast<Access>(kVariant % kAccesses);
  constexpr int kWindow = kVariant / kAccesses % kFixedWindowCount;
  constexpr auto kWalk = static_cast<Walk>(kVariant / kAccesses / kFixedWindowCount);
  if constexpr ((kWalk == Walk::Fixed || kWindow == 0) &&
                is_compiled(Op::kTraits, kWalk, kAccess, kWindow)) {
    return launch_variant<Op, kWalk, kAccess, kWindow>;
  } else {
    return nullptr;
  }
}

template <class Op, int... kVariant>
Launcher<Op> launcher_for(const Plan& plan, std::integer_sequence<int, kVariant...>) {
  static constexpr Launcher<Op> kLaunchers[] = {launcher<Op, kVariant>()...};
  return kLaunchers[variant_of(plan)];
}

template <class Op>
void reduce(const Op& op, const Geometry& geometry, const Limits& limits) {
  const bool aligned = op.template is_aligned<Op::kTraits.lanes()>();
  const Plan plan = make_plan(geometry, Op::kTraits, aligned, limits);
  const Launcher<Op> run = launcher_for<Op>(plan, std::make_integer_sequence<int, kVariants>());
  const Geometry& g = plan.geometry;
  // Each launch has its own 64-bit base, so that offsets stay within 32 bits.
  for (int64_t first = 0; first < g.outer; first += plan.outer_per_launch) {
    const int64_t inputs = first * g.input_volume() * g.inner;
    const int64_t outputs = first * g.output_volume() * g.inner;
    Op part = op;
    part.advance(Op::kTransposed ? outputs : inputs, Op::kTransposed ? inputs : outputs);
    run(part, plan, std::min(plan.outer_per_launch, g.outer - first), limits);
  }
}

}  // namespace torchpool::cuda
