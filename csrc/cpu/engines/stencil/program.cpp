#include "cpu/engines/stencil/program.h"

#include <cmath>
#include <utility>

namespace torchpool::cpu {
namespace {

using Terms = Program::Terms;

constexpr int64_t kMostParts = 7;   // That one step merges along an axis.
constexpr double kStoreCost = 2.5;  // In terms.

// Windows are built up a dimension at a time, last first, which keeps their taps in row-major
// order. What has been built stays a list of terms until computing it once is cheaper than
// repeating it.
class Builder {
 public:
  Builder(const Grid& grid, const Traits& traits, Program& program)
      : program_(program),
        is_forward_(!grid.transposed),
        is_separable_(traits.is_separable),
        may_overlap_(traits.is_idempotent),
        length_(grid.extent) {
    for (int64_t at = 0; at < program.sources_size; at += program.block) {
      phases_.push_back({{at, 0, grid.weights != nullptr ? grid.weights->scale : 1}});
    }
  }

  void add(const Dim& dim) {
    const Axis& axis = dim.axis;
    const int64_t length = length_;
    // After `group` taps a window is back in the same phase, `cover_step` cells further on. So it
    // is a run of `groups` shorter windows at a stride of one cell, and a few taps more.
    const int64_t group = axis.cover_tap_step;
    int64_t groups = is_separable_ ? axis.kernel / group : 1;
    if (axis.stride > 1 && groups <= kMostParts) groups = 1;
    const Term step{axis.cover_step * dim.pitch, group * dim.tap_pitch};
    if (axis.stride == 1 && is_separable_ && dim.weights == nullptr) return add_run(step, groups);
    if (dim.weights != nullptr && axis.kernel > kMaxChain) {
      add_in_chains(dim);
    } else if (groups == 1 || dim.weights != nullptr) {
      if (is_separable_) settle(axis.kernel, is_forward_ ? axis.stride : 1);
      phases_ = with_taps(dim, phases_, {0, axis.kernel});
    } else {
      const List singles = keep();
      // Transposed, the last taps have the first sources.
      if (is_forward_) {
        phases_ = with_taps(dim, singles, {0, group});
        length_ -= (locate(axis, group - 1).shift - dim.lead) * dim.pitch;
      }
      add_run(step, groups);
      if (!is_forward_) {
        compute();
        phases_ = with_taps(dim, phases_, {(groups - 1) * group, groups * group});
      }
      const List rest = with_taps(dim, singles, {groups * group, axis.kernel});
      for (size_t i = 0; i < rest.size(); ++i) append(phases_[i], rest[i], {0, 0});
    }
    length_ = length - dim.halo * dim.pitch;
  }

  void finish() {
    compute();
    for (const Terms& terms : phases_) program_.results.push_back(terms[0].offset);
  }

 private:
  using List = std::vector<Terms>;

  static void append(Terms& to, const Terms& from, Term step) {
    to.reserve(16);
    if (step.weight == 0) return;
    for (const auto& term : from) {
      to.push_back({term.offset + step.offset, term.tap + step.tap, term.weight * step.weight});
    }
  }

  // The phases of windows that are these taps along `dim`.
  List with_taps(const Dim& dim, const List& phases, Interval<int64_t> taps) const {
    const int64_t count = phases.size(), stride = dim.axis.stride;
    List next(is_forward_ ? count / stride : count * stride);
    for (int64_t j = taps.begin; j < taps.end; ++j) {
      const auto [shift, phase] = locate(dim.axis, j);
      const Term step{((is_forward_ ? shift : -shift) - dim.lead) * dim.pitch, j * dim.tap_pitch,
                      dim.weights != nullptr ? dim.weights[j] : 1};
      for (int64_t i = 0; i < std::min<int64_t>(count, next.size()); ++i) {
        is_forward_ ? append(next[i], phases[i * stride + phase], step)
                    : append(next[phase * count + i], phases[i], step);
      }
    }
    return next;
  }

  // The phases as they are now, in blocks that no later step overwrites.
  List keep() {
    compute();
    first_writable_ = program_.size;
    return phases_;
  }

  // Weighted windows share no parts. A long one is the sum of a few chains of its taps.
  void add_in_chains(const Dim& dim) {
    const List singles = keep();
    length_ -= dim.halo * dim.pitch;
    List sums;
    for (int64_t j = 0; j < dim.axis.kernel; j += kMaxChain) {
      phases_ = with_taps(dim, singles, {j, std::min(j + kMaxChain, dim.axis.kernel)});
      const List chain = keep();
      sums.resize(chain.size());
      for (size_t i = 0; i < chain.size(); ++i) append(sums[i], chain[i], {0, 0});
    }
    phases_ = sums;
  }

  // A long run of taps is made of a few shorter ones, so its cost grows with the logarithm of its
  // length. Nothing is subtracted: an infinity leaves with its window, and no digits are lost.
  void add_run(Term apart, int64_t taps) {
    if (taps == 1) return;
    const auto step = [&](int64_t j) { return Term{j * apart.offset, j * apart.tap}; };
    const int64_t part = part_length(taps);
    // A max takes what is left over as one more part. A sum adds it a tap at a time.
    const int64_t parts = may_overlap_ ? ceil_div(taps, part) : taps / part;
    const List singles = parts * part < taps ? keep() : List{};
    add_run(apart, part);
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
      const bool is_weighted =
          std::any_of(terms.begin(), terms.end(), [](const Term& t) { return t.weight != 1; });
      // A window's only tap is 0, so a lone term is its own result.
      if (terms.size() == 1 && is_separable_ && !is_weighted) continue;
      // Terms only look ahead, so a block that nothing else reads can be overwritten.
      const bool is_in_place = !terms.empty() && terms[0].offset >= first_writable_ &&
                               (is_forward_ || phases_.size() == 1);
      const int64_t target = is_in_place
                                 ? terms[0].offset / program_.block * program_.block
                                 : std::exchange(program_.size, program_.size + program_.block);
      // With no terms, the block stays padding.
      if (!terms.empty()) program_.steps.push_back({target, length_, terms, is_weighted});
      terms = {{target, 0}};
    }
  }

  Program& program_;
  const bool is_forward_, is_separable_, may_overlap_;
  int64_t length_;  // Of what later dimensions read.
  int64_t first_writable_ = program_.sources_size;
  List phases_;
};

}  // namespace

Program::Program(const Grid& grid, const Traits& traits) {
  const int64_t turn = vectors_per_turn(traits.fields) * traits.lanes;
  block = ceil_div(grid.extent, turn) * turn + turn / 2;
  size = sources_size = block * (grid.transposed ? 1 : grid.phases);
  Builder builder(grid, traits, *this);
  for (int d = grid.rank - 1; d >= 0; --d) builder.add(grid.dims[d]);
  builder.finish();
  size += turn;
}

}  // namespace torchpool::cpu
