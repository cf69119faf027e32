#include "cpu/engines/stencil/cursor.h"

#include <utility>

namespace torchpool::cpu {
namespace {

// A box's elements along one dimension, of which every `phases`-th goes to the same block.
struct Range {
  Runs::Loop loop;
  int64_t phases;
};

// Appends the runs of one phase. `loops` are innermost first, and the first is the run.
void append_phase(Runs runs, Runs::Loop* loops, int rank, int64_t run_phases,
                  std::vector<Runs>& list) {
  int kept = 1;
  for (int l = 1; l < rank; ++l) {
    Runs::Loop& last = loops[kept - 1];
    if (loops[l].count <= 0) return;
    if (loops[l].count == 1) continue;
    const int64_t per_cell = kept == 1 ? run_phases : 1;
    if (loops[l].tensor == last.count * last.tensor &&
        loops[l].buffer * per_cell == last.count * last.buffer) {
      last.count *= loops[l].count;
    } else {
      loops[kept++] = loops[l];
    }
  }
  runs.length = loops[0].count;
  if (kept > 1) runs.inner = loops[1];
  if (kept > 2) runs.outer = loops[2];
  const size_t first = list.size();
  list.push_back(runs);
  for (int l = 3; l < kept; ++l) {
    const size_t per_step = list.size() - first;
    for (size_t i = 0; i < per_step * (loops[l].count - 1); ++i) {
      Runs next = list[first + i];
      next.tensor += loops[l].tensor, next.buffer += loops[l].buffer;
      list.push_back(next);
    }
  }
}

// Parts the last few runs, or the end of the last, from those that are clear of `end`.
void split_at_end(const Runs& runs, int64_t end, int64_t stride, int64_t vector,
                  Callback<const Runs&, bool> read) {
  const int64_t room = end - runs.tensor - runs.last();
  if (ceil_div(runs.length, vector) * vector <= room) return read(runs, true);
  Runs head = runs, tail = runs;
  if (runs.last() + runs.length <= 4 * vector) return read(runs, false);
  if (runs.outer.count == 1 && runs.inner.count == 1) {
    head.length = runs.length / vector * vector, tail.length -= head.length;
    tail.tensor += head.length, tail.buffer += head.length / stride;
  } else {
    const auto loop = runs.outer.count > 1 ? &Runs::outer : &Runs::inner;
    const int64_t kept = (runs.*loop).count - std::max<int64_t>((runs.*loop).count / 8, 1);
    (head.*loop).count = kept, (tail.*loop).count -= kept;
    tail.tensor += kept * (runs.*loop).tensor, tail.buffer += kept * (runs.*loop).buffer;
  }
  split_at_end(head, end, stride, vector, read);
  split_at_end(tail, end, stride, vector, read);
}

}  // namespace

Cursor::Cursor(const Grid& grid) : grid_(grid) {
  while (group_dim_ < grid.rank - 1 && grid.dims[group_dim_].tile == 1 &&
         grid.dims[group_dim_].axis.is_identity()) {
    ++group_dim_;
  }
  for (int d = group_dim_ + 1; d < grid.rank; ++d) {
    group_size_ *= ceil_div(grid.dims[d].cells, grid.dims[d].tile);
  }
}

Cursor::Place Cursor::place_of(int64_t tile) const {
  Place place{};
  for (int d = grid_.rank - 1; d >= 0; --d) {
    const Dim& dim = grid_.dims[d];
    if (!dim.is_cut()) continue;
    const int64_t along = ceil_div(dim.cells, dim.tile);
    place[d] = tile % along * dim.tile;
    tile /= along;
  }
  return place;
}

// Without the halo that the group before has read.
Cursor::Upcoming Cursor::group_at(const Place& place, bool of_sources) const {
  const bool is_input = of_sources != grid_.transposed;
  const auto pitch = [&](int d) {
    return of_sources ? grid_.dims[d].source_pitch : grid_.dims[d].target_pitch;
  };
  const Dim& dim = grid_.dims[group_dim_];
  const auto position = [&](int64_t cell) {
    cell += of_sources && cell > 0 ? dim.lead + dim.halo : 0;
    return std::clamp<int64_t>(is_input ? cell * dim.axis.stride : cell, 0,
                               is_input ? dim.axis.input : dim.axis.output) *
           pitch(group_dim_);
  };
  Upcoming upcoming{position(place[group_dim_])};
  upcoming.size = of_sources && group_dim_ < grid_.first_dense_dim
                      ? 0
                      : position(place[group_dim_] + dim.tile) - upcoming.first;
  for (int d = 0; d < group_dim_; ++d) upcoming.first += place[d] * pitch(d);
  return upcoming;
}

// Tiles that are clear of both ends of a dimension are alike. Each of the others is its own kind.
int64_t Cursor::kind_along(int d) const {
  const Dim& dim = grid_.dims[d];
  const Axis& axis = dim.axis;
  const int64_t first = first_window(d);
  const int64_t last = first + dim.tile - 1 + (grid_.transposed ? dim.halo : 0);
  const int64_t end =
      (first_[d] + dim.tile + std::max<int64_t>(dim.lead + dim.halo, 0)) * axis.stride;
  const bool is_clear = axis.start(first) >= 0 && last < axis.output &&
                        axis.start(last) + axis.span() <= axis.input && end <= axis.input;
  return is_clear ? -1 : first_[d];
}

bool Cursor::seek(int64_t tile) {
  const int64_t turn = tile % group_size_;
  const Place next_group = place_of(tile - turn + group_size_);
  for (const bool of_sources : {true, false}) {
    const Upcoming group = group_at(next_group, of_sources);
    const int64_t size = ceil_div(group.size, group_size_);
    (of_sources ? upcoming_sources : upcoming_targets) = {group.first + turn * size, size};
  }

  const bool is_forward = !grid_.transposed;
  bool changed = !std::exchange(is_placed_, true);
  first_ = place_of(tile);
  origin = {};
  for (int d = 0; d < grid_.rank; ++d) {
    const Dim& dim = grid_.dims[d];
    if (!dim.is_cut()) continue;
    const int64_t input = first_[d] * dim.axis.stride, kind = kind_along(d);
    origin.source += (is_forward ? input : first_[d]) * dim.source_pitch;
    origin.target += (is_forward ? first_[d] : input) * dim.target_pitch;
    origin.index += input * dim.index_pitch;
    changed |= std::exchange(kind_[d], kind) != kind;
  }
  if (changed) list_runs(true, sources), list_runs(false, targets);
  return changed;
}

void Cursor::for_each_source(int lanes, Callback<const Runs&, bool> read) const {
  for (const Runs& runs : sources) {
    split_at_end(runs, grid_.source_end - origin.source, source_stride(), source_stride() * lanes,
                 read);
  }
}

void Cursor::for_each_real_run(Callback<int64_t, int64_t, int64_t> f) const {
  const int64_t stride = source_stride();
  for (const Runs& runs : sources) {
    for_each_run(runs, 0, [&](int64_t, int64_t at) {
      for (int64_t p = 0; p < stride; ++p) f(runs.phase + p, at, ceil_div(runs.length - p, stride));
    });
  }
}

void Cursor::list_runs(bool of_sources, std::vector<Runs>& list) const {
  const bool is_input = of_sources != grid_.transposed;
  const int rank = grid_.rank;
  list.clear();
  Runs corner{};
  Range ranges[Grid::kMaxRank];
  int64_t phases = 1;
  for (int d = 0; d < rank; ++d) {
    const Dim& dim = grid_.dims[d];
    const Axis& axis = dim.axis;
    const int64_t per_cell = is_input ? axis.stride : 1;
    const int64_t low = first_[d] + (of_sources ? dim.lead : 0);
    const int64_t high =
        low + std::min(dim.tile, dim.cells - first_[d]) + (of_sources ? dim.halo : 0);
    const int64_t begin = std::max<int64_t>(low, 0);
    const int64_t count =
        std::min(high * per_cell, is_input ? axis.input : axis.output) - begin * per_cell;
    if (count <= 0) return;
    const int64_t pitch = of_sources ? dim.source_pitch : dim.target_pitch;
    Range& range = ranges[rank - 1 - d];
    range = {{count, pitch, dim.pitch}, per_cell};
    corner.tensor += (begin - first_[d]) * per_cell * pitch;
    corner.buffer += (begin - low) * dim.pitch;
    phases *= range.phases;
  }
  for (int64_t phase = 0; phase < phases; phase += ranges[0].phases) {
    Runs runs = corner;
    runs.phase = phase;
    Runs::Loop loops[Grid::kMaxRank] = {ranges[0].loop};
    int64_t rest = phase / ranges[0].phases;
    for (int l = 1; l < rank; rest /= ranges[l++].phases) {
      const auto [loop, step] = ranges[l];
      runs.tensor += rest % step * loop.tensor;
      loops[l] = {ceil_div(loop.count - rest % step, step), loop.tensor * step, loop.buffer};
    }
    append_phase(runs, loops, rank, ranges[0].phases, list);
  }
}

Turns count_turns(const Cursor& cursor, const Program& program, int lanes, int fields) {
  const auto vectors = [](const std::vector<Runs>& list, int64_t length) {
    double count = 0;
    for (const Runs& runs : list) {
      count += runs.outer.count * runs.inner.count * ceil_div(runs.length, length);
    }
    return count;
  };
  const int64_t stride = cursor.source_stride(), together = vectors_per_turn(fields);
  const double reads = vectors(cursor.sources, lanes * stride);
  const double writes = vectors(cursor.targets, lanes);
  // In instructions for a vector.
  const double transfer_cost = 10, term_cost = fields > 1 ? 4.5 : 1.5;
  double turns = 0, cost = 0;
  for (const Program::Step& step : program.steps) {
    const double its_turns = ceil_div(step.length, lanes * together);
    turns += its_turns;
    cost += its_turns * together * (step.terms.size() + 1) * term_cost;
  }
  const double part = cost / (cost + (reads * stride + writes) * transfer_cost);
  return {reads, writes, reads / (1 - part), turns > 0 ? turns / part : 1, writes / (1 - part)};
}

}  // namespace torchpool::cpu
