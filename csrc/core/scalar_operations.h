#pragma once

#include "core/window.h"

namespace torchpool {

// What an instruction set has for vectors. A NaN in `a` is kept.
struct ScalarOperations {
  template <class V>
  static TORCHPOOL_INLINE V multiply_add(V a, V b, V c) {
    return a * b + c;
  }
  template <class V>
  static TORCHPOOL_INLINE V larger(V a, V b) {
    return b > a ? b : a;
  }
  template <class V>
  static TORCHPOOL_INLINE V smaller(V a, V b) {
    return b < a ? b : a;
  }
};

}  // namespace torchpool
