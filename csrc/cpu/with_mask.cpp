#include "cpu/with_mask.h"

#include <cstring>

namespace torchpool::cpu {
namespace {

// Gives each element of these planes a byte of its own.
void expand(const Geometry& g, Mask mask, int64_t first_plane, uint8_t* bytes) {
  const int64_t volume = g.input_volume(), channels = mask.has_channels ? g.inner : 1;
  const auto expand_pixels = [&](int64_t pixel, int64_t end) {
    for (int64_t plane = pixel / volume; pixel < end; ++plane) {
      const int64_t count = std::min(end, (plane + 1) * volume) - pixel;
      const int64_t shared = (first_plane + plane) / mask.repeats * volume + pixel - plane * volume;
      const uint8_t* const from = mask.data + shared * channels;
      uint8_t* const to = bytes + pixel * g.inner;
      if (channels == g.inner) {
        std::memcpy(to, from, count * channels);
      } else {
        for (int64_t i = 0; i < count; ++i) std::memset(to + i * g.inner, from[i], g.inner);
      }
      pixel += count;
    }
  };
  parallel_for(g.outer * volume, ceil_div(8 * kParallelElements, g.inner), expand_pixels);
}

}  // namespace

void with_mask(const Geometry& g, Operands operands, Mask mask, Divisor divisor,
               Callback<const Problem&, const Operands&> run) {
  const auto run_on = [&](const Geometry& planes) {
    run({planes, /*transposed=*/false, {operands.inputs[0].data}, divisor}, operands);
  };
  // Without a mask, any pointer will do that the engines may add offsets to.
  operands.inputs[1] = mask.data != nullptr ? Operand(mask.data, DType::Bool)
                                            : Operand(operands.inputs[0].data, DType::UInt8);
  if (mask.repeats == 1 && mask.has_channels) return run_on(g);

  const int64_t plane_size = g.input_volume() * g.inner;
  const int64_t planes = std::clamp<int64_t>(kMaxScratchBytes / 2 / plane_size, 1, g.outer);
  Scratch scratch;
  uint8_t* const bytes = scratch.reserve<uint8_t>(planes * plane_size);
  operands.inputs[1].data = bytes;
  const auto advance = [](Operand& operand, int64_t elements) {
    if (operand.data == nullptr) return;
    operand.data = static_cast<char*>(operand.data) + elements * bytes_of(operand.dtype);
  };
  Geometry slab = g;
  for (int64_t first = 0; first < g.outer; first += slab.outer) {
    slab.outer = std::min(planes, g.outer - first);
    expand(slab, mask, first, bytes);
    run_on(slab);
    advance(operands.inputs[0], slab.outer * plane_size);
    for (Operand& output : operands.outputs)
      advance(output, slab.outer * g.output_volume() * g.inner);
  }
}

}  // namespace torchpool::cpu
