// torch's pooling operators that the switch stands in front of. The rest, such as avg_pool1d and Lp
// pooling, are written in terms of these.
#pragma once

#include <cstdint>

namespace torchpool::aten {

enum class Family : int64_t { Max, Average, AdaptiveMax, AdaptiveAverage, Unpool, Fractional };

enum class Role {
  Composite,  // (input, options...), which torch writes in terms of other operators
  Forward,    // (input, options...), which has kernels and a derivative
  Backward,   // (grad_output, input, options..., and indices if it is a max)
};

struct Operator {
  const char* name;
  Family family;
  int64_t rank;
  Role role;
};

inline constexpr Operator kOperators[] = {
    {"aten::max_pool1d", Family::Max, 1, Role::Composite},
    {"aten::max_pool2d", Family::Max, 2, Role::Composite},
    {"aten::max_pool3d", Family::Max, 3, Role::Composite},
    {"aten::max_pool2d_with_indices", Family::Max, 2, Role::Forward},
    {"aten::max_pool3d_with_indices", Family::Max, 3, Role::Forward},
    {"aten::max_pool2d_with_indices_backward", Family::Max, 2, Role::Backward},
    {"aten::max_pool3d_with_indices_backward", Family::Max, 3, Role::Backward},
    {"aten::avg_pool2d", Family::Average, 2, Role::Forward},
    {"aten::avg_pool3d", Family::Average, 3, Role::Forward},
    {"aten::avg_pool2d_backward", Family::Average, 2, Role::Backward},
    {"aten::avg_pool3d_backward", Family::Average, 3, Role::Backward},
    {"aten::adaptive_max_pool2d", Family::AdaptiveMax, 2, Role::Forward},
    {"aten::adaptive_max_pool3d", Family::AdaptiveMax, 3, Role::Forward},
    {"aten::adaptive_max_pool2d_backward", Family::AdaptiveMax, 2, Role::Backward},
    {"aten::adaptive_max_pool3d_backward", Family::AdaptiveMax, 3, Role::Backward},
    // To size 1 these two call `mean`, and otherwise the next two.
    {"aten::adaptive_avg_pool2d", Family::AdaptiveAverage, 2, Role::Composite},
    {"aten::adaptive_avg_pool3d", Family::AdaptiveAverage, 3, Role::Composite},
    {"aten::_adaptive_avg_pool2d", Family::AdaptiveAverage, 2, Role::Forward},
    {"aten::_adaptive_avg_pool3d", Family::AdaptiveAverage, 3, Role::Forward},
    {"aten::_adaptive_avg_pool2d_backward", Family::AdaptiveAverage, 2, Role::Backward},
    {"aten::_adaptive_avg_pool3d_backward", Family::AdaptiveAverage, 3, Role::Backward},
    {"aten::max_unpool2d", Family::Unpool, 2, Role::Forward},
    {"aten::max_unpool3d", Family::Unpool, 3, Role::Forward},
    {"aten::fractional_max_pool2d", Family::Fractional, 2, Role::Forward},
    {"aten::fractional_max_pool3d", Family::Fractional, 3, Role::Forward},
    {"aten::fractional_max_pool2d_backward", Family::Fractional, 2, Role::Backward},
    {"aten::fractional_max_pool3d_backward", Family::Fractional, 3, Role::Backward},
};

constexpr bool is_max(Family family) {
  return family == Family::Max || family == Family::AdaptiveMax || family == Family::Fractional;
}

constexpr bool is_sliding(Family family) {
  return family == Family::Max || family == Family::Average;
}

// The operator that torch writes as `mean` when it pools to size 1.
constexpr bool is_mean(const Operator& op) {
  return op.family == Family::AdaptiveAverage && op.role == Role::Composite;
}

}  // namespace torchpool::aten
