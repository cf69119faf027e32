// Reads a Mask at the offsets of its tensor.
#pragma once

#include "cuda/kernels/divider.cuh"

namespace torchpool::cuda {

class MaskReader {
 public:
  MaskReader(const Geometry& g, Mask mask) : bytes_(mask.data), is_shared_(mask.is_shared()) {
    if (!is_shared_) return;
    has_channels_ = mask.has_channels;
    channels_ = Divider<int>(mask.has_channels ? 1 : g.inner);
    volume_ = Divider<int>(g.input_volume() * (mask.has_channels ? g.inner : 1));
    repeats_ = Divider<int>(mask.repeats);
  }

  TORCHPOOL_DEVICE bool exists() const { return bytes_ != nullptr; }

  // The tensor is to start this much later.
  void advance(int64_t offset) {
    if (is_shared_) {
      origin_ += offset;
    } else if (bytes_ != nullptr) {
      bytes_ += offset;
    }
  }

  // The place of a plane's channel among values that the mask shares as it does its bytes.
  template <class Int>
  TORCHPOOL_DEVICE Int volume_of(Int plane, Int channels, Int channel) const {
    if (!is_shared_) return plane * channels + channel;
    int shared = plane;
    repeats_.peel(shared);
    return has_channels_ ? shared * channels + channel : shared;
  }

  // Bit i is set if element offset + i is present. All N lie in one pixel or, without channels, in
  // one volume.
  template <int N, class Int>
  TORCHPOOL_DEVICE uint32_t load(Int offset) const {
    if (!exists()) return ~0u;
    const uint8_t* first = bytes_ + offset;
    if (is_shared_) {
      int at = origin_ + offset;
      channels_.peel(at);
      const int within = volume_.peel(at);
      repeats_.peel(at);
      first = bytes_ + (at * volume_.divisor() + within);
      if (N > 1 && !has_channels_) return *first != 0 ? ~0u : 0;
    }
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) bits |= first[i] != 0 ? 1u << i : 0;
    return bits;
  }

 private:
  const uint8_t* bytes_;
  bool is_shared_, has_channels_ = true;
  int origin_ = 0;
  Divider<int> channels_, volume_, repeats_;
};

}  // namespace torchpool::cuda
