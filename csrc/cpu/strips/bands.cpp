#include "cpu/strips/bands.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

// Every strip touches every row, so a band should stay in L1, and must in L2 beside the next.
constexpr int64_t kBandBytes = 32 << 10, kMaxBandBytes = 256 << 10;
constexpr int64_t kMinRows = 8;

int64_t depth_of(const Operands& operands) {
  return operands.transposed ? 1 : operands.geometry.axes[0].kernel;
}

int64_t bytes_per_cell_row(const Operands& operands, int element_bytes) {
  const Axis& w = operands.geometry.axes[kW];
  return depth_of(operands) * w.stride * w.input * element_bytes;
}

}  // namespace

bool Bands::suit(const Operands& operands, int element_bytes) {
  const Axis& w = operands.geometry.axes[kW];
  const bool is_mostly_idle = w.stride == 1 && 3 * w.input * element_bytes < kVectorBytes;
  return operands.is_planar() && operands.source.pixel_pitch == 1 && !is_mostly_idle &&
         kMinRows * bytes_per_cell_row(operands, element_bytes) <= kMaxBandBytes;
}

Bands::Bands(const Operands& operands, int lanes, int element_bytes)
    : operands_(operands),
      element_bytes_(element_bytes),
      depth_(depth_of(operands)),
      overrun_(operands.geometry.axes[kW].stride * (lanes + 1)) {
  const auto& [d, h, w] = operands.geometry.axes;
  const bool transposed = operands.transposed;
  const Side input{h.input, w.input, h.input * w.input, h.stride};
  const Side output{h.output, w.output, h.output * w.output, 1};
  source = transposed ? output : input, target = transposed ? input : output;
  const int64_t strips = ceil_div(target.row, lanes * target.stride);
  source.step = ceil_div(source.row, strips), target.step = ceil_div(target.row, strips);

  cells_ = ceil_div(target.rows, target.stride);
  const int64_t fitting = kBandBytes / bytes_per_cell_row(operands, element_bytes);
  per_plane_ = ceil_div(cells_, std::clamp(fitting, kMinRows, kMaxRows));
  rows_ = ceil_div(cells_, per_plane_);
  planes_ = per_plane_ == 1 && d.is_identity() ? std::max<int64_t>(fitting / cells_, 1) : 1;
  planes_per_batch_ = operands.geometry.outer / operands.source.batches * d.targets(transposed);
  per_batch_ = ceil_div(planes_per_batch_, planes_) * per_plane_;
}

void Bands::share_out(c10::function_ref<void(int64_t, int64_t)> work) const {
  const int64_t elements = ceil_div(planes_ * std::max(source.plane, target.plane), per_plane_);
  parallel_for(operands_.source.batches * per_batch_, ceil_div(kParallelElements, elements), work);
}

Band Bands::band(int64_t index) const {
  const int64_t slabs = operands_.geometry.axes[0].kernel;
  const int64_t batch = index / per_batch_, place = index % per_batch_;
  const int64_t plane = place / per_plane_ * planes_, begin = place % per_plane_ * rows_;
  const int64_t source_plane = operands_.transposed ? plane / slabs : plane * slabs;
  return {operands_.source.data,
          static_cast<const uint8_t*>(operands_.source_taps),
          operands_.output,
          static_cast<uint8_t*>(operands_.output_taps),
          batch * operands_.source.batch_pitch + source_plane * source.plane +
              begin * source.stride * source.row,
          (batch * planes_per_batch_ + plane) * target.plane + begin * target.stride * target.row,
          std::min(planes_, planes_per_batch_ - plane),
          begin,
          std::min(begin + rows_, cells_),
          source.plane,
          static_cast<int>(plane % slabs * slabs * slabs)};
}

// A window reaches at most one row past its cell, either way.
Interval<int64_t> Bands::sources_of(const Band& band) const {
  const int64_t first = band.begin * source.stride;
  return {(std::clamp<int64_t>(first - 1, 0, source.rows) - first) * source.row,
          (std::min(band.end * source.stride + 1, source.rows) - first) * source.row};
}

int64_t Bands::targets_of(const Band& band) const {
  return (std::min(band.end * target.stride, target.rows) - band.begin * target.stride) *
         target.row;
}

int64_t Bands::target_end(const Band& band) const {
  return band.target_start + (band.planes - 1) * target.plane + targets_of(band);
}

void Bands::for_each(int64_t begin, int64_t end, Kernel kernel) const {
  const int64_t target_limit = target_end(band(end - 1));
  for (Band next = band(begin); begin < end;) {
    Band current = std::exchange(next, band(++begin));
    current.source_lead = next.source_start - current.source_start;
    current.target_lead = next.target_start - current.target_start;
    run_within(current, target_limit, kernel);
  }
}

// Parts the rows that are too near an end from those that are not.
void Bands::run_within(const Band& band, int64_t target_limit, Kernel kernel) const {
  constexpr int64_t kCheapToCopy = 512;
  const Interval<int64_t> read = sources_of(band);
  const int64_t extent = (band.planes * depth_ - 1) * source.plane + read.end;
  const bool starts_early = band.source_start + read.begin < overrun_;
  const bool ends_late = band.source_start + extent + overrun_ > operands_.source_end() ||
                         target_end(band) + overrun_ > target_limit;
  if (!starts_early && !ends_late) return kernel(band);
  const int64_t count = band.planes > 1 ? band.planes : band.end - band.begin;
  if (count == 1 || extent <= kCheapToCopy) return run_on_copies(band, kernel);
  const int64_t kept = starts_early ? 1 : count - std::max<int64_t>(count / 16, 1);
  Band head = band, tail = band;
  if (band.planes > 1) {
    head.planes = kept, tail.planes -= kept;
    tail.source_start += kept * source.plane, tail.target_start += kept * target.plane;
  } else {
    head.end = tail.begin = band.begin + kept;
    tail.source_start += kept * source.stride * source.row;
    tail.target_start += kept * target.stride * target.row;
  }
  run_within(head, target_limit, kernel);
  run_within(tail, target_limit, kernel);
}

void Bands::run_on_copies(const Band& band, Kernel kernel) const {
  using Bytes = std::vector<uint8_t>;
  const Interval<int64_t> rows = sources_of(band);
  const int64_t read = (band.planes - 1) * source.plane + rows.end - rows.begin;
  const int64_t written = target_end(band) - band.target_start;
  const auto padded = [&](const void* data, int64_t size) {
    Bytes copy(data ? (depth_ * read + 2 * overrun_) * size : 0);
    for (int64_t z = 0; data && z < depth_; ++z) {
      const int64_t first = band.source_start + z * source.plane + rows.begin;
      std::copy_n(static_cast<const uint8_t*>(data) + first * size, read * size,
                  &copy[(overrun_ + z * read) * size]);
    }
    return copy;
  };
  const Bytes sources = padded(band.source, element_bytes_), taps = padded(band.source_taps, 1);
  Bytes targets((written + overrun_) * element_bytes_);
  Bytes target_taps(band.target_taps ? written + overrun_ : 0);
  kernel({sources.data(), taps.data(), targets.data(), target_taps.data(), overrun_ - rows.begin, 0,
          band.planes, band.begin, band.end, read, band.first_tap});
  std::copy_n(targets.begin(), written * element_bytes_,
              static_cast<uint8_t*>(band.target) + band.target_start * element_bytes_);
  if (band.target_taps) {
    std::copy_n(target_taps.begin(), written, band.target_taps + band.target_start);
  }
}

}  // namespace torchpool::cpu
