// Operations that give one result for each tap.
#include "cpu/coverage.h"
#include "cpu/indices/tap_decoder.h"
#include "cpu/runtime.h"
#include "cpu/simd/simd.h"

namespace torchpool {
using namespace cpu;
namespace {

constexpr int64_t kPart = TapDecoder<uint32_t>::kMostTaps;

// Calls f(decoder, index type, first tap, count) for parts of all taps.
template <class F>
void for_each_part(const Geometry& g, const void* taps, int64_t places, const F& f) {
  const int64_t count = g.outer * g.output_volume() * g.inner;
  with_index_type(g, places, [&](auto index) {
    parallel_for(ceil_div(count, kPart), kParallelElements / kPart,
                 [&](int64_t begin, int64_t end) {
                   TapDecoder<decltype(index)> decoder(g, taps);
                   for (int64_t at = begin * kPart; at < end * kPart; at += kPart) {
                     f(decoder, index, at, std::min(kPart, count - at));
                   }
                   finish_streaming();
                 });
  });
}

}  // namespace

void Kernels::taps_to_indices(const Geometry& g, const uint8_t* taps, int64_t* indices) const {
  // Vectors start with each pixel or, without channels, each row.
  const int64_t run = g.inner > 1 ? g.inner : g.axes[kW].output;
  const bool streams = Isa::kCanStream && reinterpret_cast<uintptr_t>(indices) % kLineBytes == 0 &&
                       run % kLanesOf<Words> == 0 &&
                       g.outer * g.output_volume() * g.inner * 8 >= kLeastStreamedBytes;
  if constexpr (Isa::kCanStream) {
    if (streams) note_variant(StreamedIndices{});
  }
  for_each_part(g, taps, g.input_volume(), [&](auto& decoder, auto, int64_t at, int64_t count) {
    decoder.decode_indices(at, count, streams, indices + at);
  });
}

void Kernels::gather_taps(const Geometry& g, DType dtype, const void* input, const void* taps,
                          void* output) const {
  const auto gather = [&](auto& decoder, auto index, int64_t at, int64_t count) {
    decltype(index) offsets[kPart + TapDecoder<uint32_t>::kSlack];
    decoder.decode(at, count, 0, offsets);
    with_bits_type(bytes_of(dtype), [&](auto element) {
      const auto* const from = static_cast<const decltype(element)*>(input);
      auto* const to = static_cast<decltype(element)*>(output) + at;
      for (int64_t i = 0; i < count; ++i) to[i] = ~offsets[i] == 0 ? 0 : from[offsets[i]];
    });
  };
  for_each_part(g, taps, g.outer * g.input_volume() * g.inner, gather);
}

}  // namespace torchpool
