#include "cpu/staged/cursor.h"

#include <algorithm>
#include <utility>

namespace torchpool::cpu {
namespace {

// A box's elements along one dimension, of which every `phases`-th goes to the same block.
struct Range {
  Sheet::Loop loop;
  int64_t phases;
};

// Appends the sheets of one phase. `loops` are innermost first, and the first is the run.
void append_phase(Sheet sheet, Sheet::Loop* loops, int rank, int64_t run_phases,
                  std::vector<Sheet>& sheets) {
  int kept = 1;
  for (int l = 1; l < rank; ++l) {
    Sheet::Loop& last = loops[kept - 1];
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
  sheet.run = loops[0].count;
  if (kept > 1) sheet.inner = loops[1];
  if (kept > 2) sheet.outer = loops[2];
  const size_t first = sheets.size();
  sheets.push_back(sheet);
  for (int l = 3; l < kept; ++l) {
    const size_t per_step = sheets.size() - first;
    for (size_t i = 0; i < per_step * (loops[l].count - 1); ++i) {
      Sheet next = sheets[first + i];
      next.tensor += loops[l].tensor, next.buffer += loops[l].buffer;
      sheets.push_back(next);
    }
  }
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
Cursor::Share Cursor::group_at(const Place& place, bool of_sources) const {
  const bool is_input = of_sources == (grid_.direction == Direction::Forward);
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
  Share share{position(place[group_dim_])};
  share.size = of_sources && group_dim_ < grid_.first_dense_dim
                   ? 0
                   : position(place[group_dim_] + dim.tile) - share.first;
  for (int d = 0; d < group_dim_; ++d) share.first += place[d] * pitch(d);
  return share;
}

// Tiles that are clear of both ends of a dimension are alike. Each of the others is its own kind.
int64_t Cursor::kind_along(int d) const {
  const Dim& dim = grid_.dims[d];
  const Axis& axis = dim.axis;
  const int64_t first = first_window(d);
  const int64_t last =
      first + dim.tile - 1 + (grid_.direction == Direction::Forward ? 0 : dim.halo);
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
    const Share group = group_at(next_group, of_sources);
    const int64_t size = ceil_div(group.size, group_size_);
    (of_sources ? source_share : target_share) = {group.first + turn * size, size};
  }

  const bool is_forward = grid_.direction == Direction::Forward;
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
  if (changed) list_sheets(true, sources), list_sheets(false, targets);
  return changed;
}

void Cursor::list_sheets(bool of_sources, std::vector<Sheet>& sheets) const {
  const bool is_input = of_sources == (grid_.direction == Direction::Forward);
  const bool scatters = grid_.direction == Direction::Scatter;
  const int rank = grid_.rank;
  sheets.clear();
  Sheet corner{};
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
    range = {{count, pitch, dim.pitch}, scatters ? 1 : per_cell};
    corner.tensor += (begin - first_[d]) * per_cell * pitch;
    if (!scatters) {
      corner.buffer += (begin - low) * dim.pitch;

    } else if (of_sources) {
      range.loop.buffer *= axis.stride;
      corner.buffer += (axis.start(begin - first_[d]) - scatter_origin(dim)) * dim.pitch;
    } else {
      corner.buffer -= scatter_origin(dim) * dim.pitch;
    }
    phases *= range.phases;
  }
  for (int64_t phase = 0; phase < phases; phase += ranges[0].phases) {
    Sheet sheet = corner;
    sheet.phase = phase;
    Sheet::Loop loops[Grid::kMaxRank] = {ranges[0].loop};
    int64_t rest = phase / ranges[0].phases;
    for (int l = 1; l < rank; rest /= ranges[l++].phases) {
      const auto [loop, step] = ranges[l];
      sheet.tensor += rest % step * loop.tensor;
      loops[l] = {ceil_div(loop.count - rest % step, step), loop.tensor * step, loop.buffer};
    }
    append_phase(sheet, loops, rank, ranges[0].phases, sheets);
  }
}

}  // namespace torchpool::cpu
