#include "cpu/staged/stencil.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

using Terms = Stencil::Terms;

constexpr double kStoreCost = 2.5;  // In terms.

// Windows are built up a dimension at a time, last first, which keeps their taps in row-major
// order. What has been built stays a list of terms until computing it once is cheaper than
// repeating it.
class Builder {
 public:
  Builder(const Grid& grid, Stencil::Merging merging, Stencil& stencil)
      : stencil_(stencil),
        is_forward_(grid.direction == Direction::Forward),
        is_separable_(merging != Stencil::Merging::AtOnce),
        may_overlap_(merging == Stencil::Merging::Overlapping),
        length_(grid.extent) {
    for (int64_t at = 0; at < stencil.sources_size; at += stencil.block) {
      phases_.push_back({{at, 0}});
    }
  }

  void add(const Dim& dim) {
    const Axis& axis = dim.axis;
    if (axis.stride == 1 && is_separable_) return add_run(dim, axis.kernel);
    if (is_separable_) settle(axis.kernel, is_forward_ ? axis.stride : 1);
    const int64_t count = phases_.size();
    List next(is_forward_ ? count / axis.stride : count * axis.stride);
    for (int64_t j = 0; j < axis.kernel; ++j) {
      const auto [shift, phase] = locate(axis, j);
      const Stencil::Term step{((is_forward_ ? shift : -shift) - dim.lead) * dim.pitch,
                               j * dim.tap_pitch};
      for (int64_t i = 0; i < std::min<int64_t>(count, next.size()); ++i) {
        is_forward_ ? append(next[i], phases_[i * axis.stride + phase], step)
                    : append(next[phase * count + i], phases_[i], step);
      }
    }
    phases_ = std::move(next);
    length_ -= dim.halo * dim.pitch;
  }

  void finish() {
    compute();
    for (const Terms& terms : phases_) stencil_.results.push_back(terms[0].offset);
  }

 private:
  using List = c10::SmallVector<Terms, 4>;

  static void append(Terms& to, const Terms& from, Stencil::Term step) {
    for (const auto& term : from) to.push_back({term.offset + step.offset, term.tap + step.tap});
  }

  // A long run of taps is made of a few shorter ones, so its cost grows with the logarithm of its
  // length. Nothing is subtracted: an infinity leaves with its window, and no digits are lost.
  void add_run(const Dim& dim, int64_t taps) {
    if (taps == 1) return;
    const auto step = [&](int64_t j) {
      return Stencil::Term{j * dim.axis.dilation * dim.pitch, j * dim.tap_pitch};
    };
    const int64_t part = part_length(taps);
    // A max takes what is left over as one more part. A sum adds it a tap at a time.
    const int64_t parts = may_overlap_ ? ceil_div(taps, part) : taps / part;
    List singles;
    if (parts * part < taps) {
      compute();
      singles = phases_;
      first_writable_ = stencil_.size;
    }
    add_run(dim, part);
    settle(parts, 1);
    for (size_t i = 0; i < phases_.size(); ++i) {
      const Terms shorter = std::exchange(phases_[i], {});
      for (int64_t p = 0; p < parts; ++p) {
        append(phases_[i], shorter, step(std::min(p * part, taps - part)));
      }
      for (int64_t j = parts * part; j < taps; ++j) append(phases_[i], singles[i], step(j));
    }
    length_ -= step(taps - part).offset;
  }

  // Of the ways to divide a run, that which costs least for the factor by which it shortens it.
  int64_t part_length(int64_t taps) const {
    constexpr int64_t kMostParts = 7;
    if (taps <= kMostParts) return 1;
    if (may_overlap_) return ceil_div(taps, taps <= 9 ? 3 : 4);
    const auto cost = [&](int64_t parts) {
      return (parts + taps % parts + kStoreCost) / std::log(parts);
    };
    int64_t best = 3;
    for (int64_t parts = 4; parts <= kMostParts; ++parts) {
      if (cost(parts) < cost(best)) best = parts;
    }
    return taps / best;
  }

  // Before `taps` taps read every `stride` phases.
  void settle(int64_t taps, int64_t stride) {
    double terms = 0;
    for (const Terms& phase : phases_) terms = std::max<double>(terms, phase.size());
    const double uses = static_cast<double>(taps) / stride;
    if (terms * uses > terms + uses + kStoreCost || terms * taps > kMaxChain) compute();
  }

  // Makes each phase a single term.
  void compute() {
    for (Terms& terms : phases_) {
      // A window's only tap is 0, so a lone term is its own result.
      if (terms.size() == 1 && is_separable_) continue;
      // Terms only look ahead, so a block that nothing else reads can be overwritten.
      const bool is_in_place = !terms.empty() && terms[0].offset >= first_writable_ &&
                               (is_forward_ || phases_.size() == 1);
      const int64_t target = is_in_place
                                 ? terms[0].offset / stencil_.block * stencil_.block
                                 : std::exchange(stencil_.size, stencil_.size + stencil_.block);
      // With no terms, the block stays padding.
      if (!terms.empty()) stencil_.steps.push_back({target, length_, terms});
      terms = {{target, 0}};
    }
  }

  Stencil& stencil_;
  const bool is_forward_, is_separable_, may_overlap_;
  int64_t length_;  // Of what later dimensions read.
  int64_t first_writable_ = stencil_.sources_size;
  List phases_;
};

}  // namespace

Stencil::Stencil(const Grid& grid, int64_t chunk, Merging merging)
    : block(ceil_div(grid.extent, chunk) * chunk + chunk / 2),
      sources_size(block * (grid.direction == Direction::Forward ? grid.phases : 1)),
      size(sources_size) {
  Builder builder(grid, merging, *this);
  for (int d = grid.rank - 1; d >= 0; --d) builder.add(grid.dims[d]);
  builder.finish();
  size += chunk;
}

bool suits_a_stencil(const Operands& operands, bool is_separable) {
  const Geometry& g = operands.geometry;
  const Axis& w = g.axes[kW];
  double terms = 1;  // Of one step, padding included.
  for (const Axis& axis : g.axes) {
    if (axis.stride > kMaxStride || (axis.stride > 1 && axis.kernel > kMaxChain)) return false;
    terms *= ceil_div(axis.kernel, axis.cover_tap_step);
  }
  // Only two phases can be zipped.
  if (operands.transposed)
    return (w.stride <= 2 || !operands.is_planar()) && (is_separable || terms <= kMostAsked);
  // A few long windows are quicker to read in place.
  const bool are_few = g.output_volume() * operands.terms() <= 4.0 * g.input_volume();
  return !(are_few && (operands.terms() > kMaxChain || (w.output == 1 && w.kernel > 2)));
}

bool index_taps_fit(const Geometry& g, int64_t limit) {
  double last_tap = 0, pitch = 1;
  for (int a = kW; a >= 0; pitch *= g.axes[a--].input) last_tap += (g.axes[a].span() - 1) * pitch;
  return last_tap < limit;
}

}  // namespace torchpool::cpu
