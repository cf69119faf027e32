// The windows of fractional pooling, which random samples place anew in each volume.
#pragma once

#include "core/geometry.h"

namespace torchpool {

// Its windows fit: output + kernel - 1 <= input.
struct FractionalAxis {
  int64_t input = 1, output = 1, kernel = 1;
};

// The input of pooling is outer x D x H x W x inner. Every other tensor is contiguous, and has
// outer x inner volumes. No window spans more than 2^31 - 1 elements of its volume.
struct FractionalGeometry {
  int rank = kAxes;  // 2 or 3, and so many samples has each volume.
  int64_t outer = 1;
  FractionalAxis axes[kAxes];
  int64_t inner = 1;

  int64_t volumes() const { return outer * inner; }
  int64_t input_volume() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_volume() const { return axes[0].output * axes[1].output * axes[2].output; }

  // Which of a volume's samples is this axis's. torch's order is D, H, W in 3d, but W, H in 2d.
  int sample_of(int axis) const { return rank == kAxes ? axis : axis % 2; }
};

// 1 is among them, since a cast to 16 bits can round up to it.
template <class Real>
TORCHPOOL_HOST_DEVICE bool is_sample(Real value) {
  return value >= 0 && value <= 1;
}

struct Unrounded {
  template <class Real>
  TORCHPOOL_HOST_DEVICE Real operator()(Real value) const {
    return value;
  }
};

// Where an axis's windows start. Each operation is torch's and is rounded as torch's is, to Real
// and then by `Round`, because a last bit can move a window.
template <class Int, class Real, class Round = Unrounded>
class FractionalStarts {
 public:
  FractionalStarts() = default;
  explicit FractionalStarts(const FractionalAxis& axis, Round round = {})
      : last_(axis.output - 1), room_(axis.input - axis.kernel), round_(round) {
    if (last_ > 0) step_ = round(round(Real(room_)) / round(Real(last_)));
  }

  // The window lies within the axis, whatever the sample and the rounding.
  TORCHPOOL_HOST_DEVICE Int operator()(Int window, Real sample) const {
    if (window == last_ || !is_sample(sample)) return room_;
    const Int shifted = Int(round_(round_(round_(Real(window)) + sample) * step_));
    return clamped<Int>(shifted - Int(round_(sample * step_)), 0, room_);
  }

 private:
  Int last_ = 0, room_ = 0;
  Real step_ = 0;
  Round round_;
};

}  // namespace torchpool
