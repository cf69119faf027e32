#include "cpu/engines/fixed/bands.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace torchpool::cpu {
namespace {

// Every strip touches every row, so a band should stay in L1, and must in L2 beside the next.
constexpr int64_t kBandBytes = 32 << 10, kMaxBandBytes = 256 << 10;
constexpr int64_t kMinRows = 8;

int64_t depth_of(const Problem& problem) {
  return problem.transposed ? 1 : problem.geometry.axes[0].kernel;
}

int64_t bytes_per_cell_row(const Problem& problem, int element_bytes) {
  const Axis& w = problem.geometry.axes[kW];
  return depth_of(problem) * w.stride * w.input * element_bytes;
}

}  // namespace

bool Bands::suit(const Problem& problem, const Traits& traits) {
  const Axis& w = problem.geometry.axes[kW];
  const bool is_mostly_idle = w.stride == 1
                                  ? 3 * w.input < traits.lanes
                                  : w.input * problem.geometry.axes[1].input < 3 * traits.lanes;
  return problem.is_planar() && !problem.is_cropped && !is_mostly_idle &&
         kMinRows * bytes_per_cell_row(problem, traits.element_bytes) <= kMaxBandBytes;
}

Bands::Bands(const Problem& problem, const Traits& traits, const Operands& operands)
    : problem_(problem),
      operands_(operands),
      source_end_(problem.source_end()),
      depth_(depth_of(problem)),
      overrun_(problem.geometry.axes[kW].stride * (traits.lanes + 1)) {
  const auto& [d, h, w] = problem.geometry.axes;
  const bool transposed = problem.transposed;
  const Side input{h.input, w.input, h.input * w.input, h.stride};
  const Side output{h.output, w.output, h.output * w.output, 1};
  source = transposed ? output : input, target = transposed ? input : output;
  const int64_t strips = ceil_div(target.row, traits.lanes * target.stride);
  source.step = ceil_div(source.row, strips), target.step = ceil_div(target.row, strips);

  cells_ = ceil_div(target.rows, target.stride);
  const int64_t fitting = kBandBytes / bytes_per_cell_row(problem, traits.element_bytes);
  per_plane_ = ceil_div(cells_, std::clamp(fitting, kMinRows, kMaxRows));
  rows_ = ceil_div(cells_, per_plane_);
  planes_ = per_plane_ == 1 && d.is_identity() ? std::max<int64_t>(fitting / cells_, 1) : 1;
  planes_per_batch_ = problem.planes_per_batch() * d.targets(transposed);
  per_batch_ = ceil_div(planes_per_batch_, planes_) * per_plane_;
}

void Bands::share_out(Callback<int64_t, int64_t> work) const {
  const int64_t elements = ceil_div(planes_ * std::max(source.plane, target.plane), per_plane_);
  parallel_for(problem_.batches * per_batch_, ceil_div(kParallelElements, elements), work);
}

Band Bands::band(int64_t index) const {
  const int64_t slabs = problem_.geometry.axes[0].kernel;
  const int64_t batch = index < per_batch_ ? 0 : index / per_batch_,
                place = index - batch * per_batch_;
  const int64_t plane = place / per_plane_ * planes_, begin = place % per_plane_ * rows_;
  const int64_t slab = slabs > 1 ? plane % slabs : 0;
  const int64_t source_plane = problem_.transposed && slabs > 1 ? plane / slabs : plane * slabs;
  return {operands_,
          batch * problem_.batch_pitch + source_plane * source.plane +
              begin * source.stride * source.row,
          (batch * planes_per_batch_ + plane) * target.plane + begin * target.stride * target.row,
          std::min(planes_, planes_per_batch_ - plane),
          begin,
          std::min(begin + rows_, cells_),
          source.plane,
          static_cast<int>(slab * slabs * slabs)};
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
  const bool ends_late = band.source_start + extent + overrun_ > source_end_ ||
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
  const Interval<int64_t> rows = sources_of(band);
  const int64_t read = (band.planes - 1) * source.plane + rows.end - rows.begin;
  const int64_t written = target_end(band) - band.target_start;
  Band copy = band;
  copy.source_start = overrun_ - rows.begin, copy.next_slab = read;
  copy.target_start = copy.source_lead = copy.target_lead = 0;
  std::vector<char> inputs[Operands::kMost], outputs[Operands::kMost];
  for (int i = 0; i < Operands::kMost; ++i) {
    if (Operand& input = copy.operands.inputs[i]; input.data != nullptr) {
      const int64_t size = bytes_of(input.dtype);
      inputs[i].resize((depth_ * read + 2 * overrun_) * size);
      for (int64_t z = 0; z < depth_; ++z) {
        const int64_t first = band.source_start + z * source.plane + rows.begin;
        std::copy_n(static_cast<const char*>(input.data) + first * size, read * size,
                    &inputs[i][(overrun_ + z * read) * size]);
      }
      input.data = inputs[i].data();
    }
    if (Operand& output = copy.operands.outputs[i]; output.data != nullptr) {
      outputs[i].resize((written + overrun_) * bytes_of(output.dtype));
      output.data = outputs[i].data();
    }
  }
  kernel(copy);
  for (int i = 0; i < Operands::kMost && !outputs[i].empty(); ++i) {
    const Operand& output = operands_.outputs[i];
    const int64_t size = bytes_of(output.dtype);
    std::copy_n(outputs[i].data(), written * size,
                static_cast<char*>(output.data) + band.target_start * size);
  }
}

}  // namespace torchpool::cpu
