#include "cuda/plan/tile.h"

namespace torchpool::cuda {
namespace {

// Returns where `size` more bytes start, and moves `end` past them.
int reserve(int& end, int64_t size) {
  const int start = end;
  end += ceil_div(size, kWideBytes) * kWideBytes;
  return start;
}

// A weight or a sum is a float or a double.
int float_size(const Traits& traits) {
  return std::max<int>(traits.source_size, sizeof(float));
}

Colouring colouring(const Axis& axis, bool index_taps, int windows) {
  // An index may name any element between a window's ends, whatever the dilation.
  const bool spans = index_taps && axis.dilation > 1;
  const int run = std::min<int64_t>(spans ? 1 : axis.cover_step, windows);
  const int64_t overlap = spans ? ceil_div(axis.span(), axis.stride) : axis.longest(true);
  const int colours = std::min<int64_t>(overlap, ceil_div(windows, run));
  const int period = run * colours;
  return {run, colours, windows / period * run + std::min(windows % period, run)};
}

bool has_empty_window(const Axis& axis) {
  return axis.dilation > axis.input || axis.window(0).count == 0 ||
         axis.window(axis.output - 1).count == 0;
}

int strip_length(const Axis& axis, int targets, int longest) {
  if (axis.adaptive || axis.stride > 1 || axis.dilation > 1) return 1;
  for (const int length : {longest, kShortStrip}) {
    if (length <= std::min<int64_t>(axis.kernel, targets)) return length;
  }
  return 1;
}

// How far the index of the tile's last source lies after that of its first.
int64_t index_range(const Geometry& g, const Tile& tile) {
  int64_t range = 0;
  for (int a = 0; a < kAxes; ++a)
    range = range * g.axes[a].input + tile.sources[kFirstAxis + a] - 1;
  return range;
}

// How many sources a tile needs along an axis. Backward, that depends on where it starts between
// two windows, and tiles of a whole number of strides all start alike, except for the last.
int64_t source_extent(const Axis& axis, bool transposed, int targets) {
  if (!transposed || axis.adaptive || targets % axis.stride != 0)
    return axis.reach(transposed, targets);
  const auto from = [&](int64_t target) {
    const int64_t phase = (target + axis.pad_before) % axis.stride;
    return (phase + targets - 1) / axis.stride +
           (axis.span() - phase + axis.stride - 1) / axis.stride;
  };
  return std::min(axis.output, std::max(from(0), from(axis.input - targets)));
}

}  // namespace

Tile make_tile(const Geometry& g, const Traits& traits, Access access, const Extents& targets) {
  Tile tile{access, traits.lanes(access), targets, targets};
  for (int a = 0; a < kAxes; ++a) {
    tile.sources[kFirstAxis + a] =
        source_extent(g.axes[a], traits.transposed, targets[kFirstAxis + a]);
  }
  return tile;
}

int64_t tile_count(const Geometry& g, const Traits& traits, const Tile& tile) {
  int64_t count = 1;
  for (int d = 0; d < kTileRank; ++d) {
    count *=
        ceil_div(tensor_length(g, d, traits.transposed), tile.targets[d] * tile.lanes_along(d));
  }
  return count;
}

PassLayout pass_layout(const Geometry& g, const Traits& traits, const Tile& tile) {
  PassLayout layout{
      {}, traits.state_size * ceil_div(tile.lanes, traits.packs_in_pairs ? 2 : 1), kOriginBytes};
  int outer = point_count(tile.sources) / tile.sources[kChannels], inner = tile.sources[kChannels];
  // Passes go back and forth between two buffers. Sources are swizzled within whole lines.
  int sizes[2] = {
      ceil_div(outer * inner * tile.lanes * traits.source_size, kCacheLine) * kCacheLine, 0};
  TilePass* before = nullptr;
  for (int a = kW; a >= 0; --a) {
    const int sources = tile.sources[kFirstAxis + a], targets = tile.targets[kFirstAxis + a];
    // The stores of strips that lie end to end would not coalesce, so a pass that only copies
    // follows.
    const bool is_needed = a == kW || !g.passes_through(a),
               more_follow = a > 0 && !g.passes_through(0);
    const bool copies = !is_needed && !more_follow && before->strip > 1 &&
                        before->inner * tile.lanes_along(kChannels) * traits.result_size < kSector;
    outer /= sources;
    TilePass& pass = layout.passes[a];
    pass = {is_needed || copies,
            false,
            strip_length(g.axes[a], targets, long_strip(traits, a, layout.state_bytes)),
            outer,
            sources,
            targets,
            inner};
    if (pass.runs && before) {
      before->to = pass.from = 1 - before->from;
      sizes[pass.from] = std::max(sizes[pass.from], outer * sources * inner * layout.state_bytes);
    }
    if (pass.runs) before = &pass;
    inner *= targets;
  }
  before->is_last = true;

  const int buffers[] = {reserve(layout.bytes, sizes[0]), reserve(layout.bytes, sizes[1])};
  for (TilePass& pass : layout.passes) {
    if (!pass.runs) continue;
    pass.from = buffers[pass.from];
    pass.to = buffers[pass.to];
    pass.table = reserve(layout.bytes, pass.targets * kTableEntryBytes);
    pass.weights = reserve(layout.bytes, traits.transposed * pass.sources * float_size(traits));
  }
  return layout;
}

int most_rounds(const Geometry& g, const Traits& traits, const Tile& tile) {
  if (!traits.reads_taps) return 1;
  const Colouring rows = colouring(g.axes[kH], g.index_taps, tile.sources[kRows]);
  return rows.run == 1 ? rows.colours : 1;
}

ScatterLayout scatter_layout(const Geometry& g, const Traits& traits, const Tile& tile) {
  ScatterLayout layout{{}, 1, tile.sources[kVolumes] * tile.sources[kChannels]};
  for (int a = 0; a < kAxes; ++a) {
    layout.axes[a] = colouring(g.axes[a], g.index_taps, tile.sources[kFirstAxis + a]);
    layout.colours *= layout.axes[a].colours;
    layout.members *= layout.axes[a].members;
  }
  layout.colours /= tile.rounds;
  // Threads that have no member of a colour would only wait at its barrier.
  layout.threads =
      layout.colours > 1 && layout.members * tile.lanes <= kBlock / 2 ? kBlock / 2 : kBlock;
  const int slots = layout.colours * layout.members * tile.lanes;
  layout.bytes = kOriginBytes;
  layout.sums = reserve(layout.bytes, point_count(tile.targets) * tile.lanes * float_size(traits));
  layout.slots = reserve(layout.bytes, int64_t{slots} * 2 * traits.source_size);
  layout.tap_table = reserve(layout.bytes, g.index_taps ? 0 : (kNoTap + 1) * sizeof(uint32_t));
  for (int a = 0; a < kAxes; ++a) {
    layout.tables[a] =
        reserve(layout.bytes, (tile.sources[kFirstAxis + a] + tile.rounds - 1) * kTableEntryBytes);
  }
  return layout;
}

bool has_few_points(const Tile& tile) {
  int64_t points = 1;
  for (int d = 0; d < kTileRank; ++d) {
    points *= std::max(tile.sources[d], tile.targets[d]);
    if (points > kMaxTilePoints) return false;
  }
  return true;
}

bool can_run(const Geometry& g, const Traits& traits, const Tile& tile, const PassLayout& layout) {
  for (int a = 0; a < kAxes; ++a) {
    const Axis& axis = g.axes[a];
    // A pass starts from a window's first element, and only a strip without weights nests its sum.
    if (!traits.transposed && has_empty_window(axis)) return false;
    const bool nests = layout.passes[a].strip > 1 && !traits.weighs_taps;
    if (axis.longest(traits.transposed) > kMaxChain && !nests) return false;
  }
  const bool has_16_bit_indices =
      traits.writes_taps && g.index_taps && traits.packs_in_pairs && tile.lanes > 1;
  return !(has_16_bit_indices && index_range(g, tile) > UINT16_MAX);
}

}  // namespace torchpool::cuda
