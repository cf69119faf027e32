#include "cpu/engines/general/engine.h"

#include <utility>

namespace torchpool::cpu {
namespace {

template <class T>
View<T> part_of(const std::vector<T>& list, Interval<size_t> part) {
  return {list.data() + part.begin, list.data() + part.end};
}

// Tiles are numbered by batch, planes and channels, and then in the order of memory.
struct Tile {
  int64_t planes, channels;
  int64_t first[kAxes];
  int64_t source;  // Of its planes and channels, but not of its place in the volume.
  int64_t target;
};

// One thread's share.
class Worker {
 public:
  Worker(const BoundKernels& bound, const Problem& problem, const GeneralPlan& plan)
      : bound_(bound),
        traits_(bound.traits),
        problem_(problem),
        plan_(plan),
        target_pitches_(dense_pitches(problem.targets(0), problem.targets(1), problem.targets(2),
                                      problem.geometry.inner)),
        source_end_(problem.source_end()),
        tables_{{problem, traits_, 0}, {problem, traits_, 1}, {problem, traits_, 2}},
        layouts_(plan.pass_count, Layout(traits_)) {}

  void run(int64_t begin, int64_t end) {
    for (Tile next = locate(begin); begin < end;) {
      const Tile tile = std::exchange(next, locate(++begin));
      if (seek(tile)) lay_out(tile);
      Place source{nullptr, 0, tile.source};
      int64_t first_index = 0;
      for (int a = 0; a < kAxes; ++a) {
        source.origin += tables_[a].origin() * problem_.source_pitches.axis[a];
        first_index += tables_[a].tap_origin();
      }
      PrefetchWalks walks;
      if (plan_.prefetch != Prefetch::None) walks = walks_for(tile, next);
      for (int p = 0; p < plan_.pass_count; ++p) {
        const bool is_last = p + 1 == plan_.pass_count;
        Job job{source, is_last ? Place{nullptr, 0, tile.target} : buffers_[p % 2], source_end_};
        if (plan_.prefetch == Prefetch::NextTile || (plan_.prefetch == Prefetch::OwnTile && p == 0))
          job.walks = &walks;
        if (is_last) job.tap = first_index, job.streams = plan_.streams;
        run_pass(p, job);
        source = job.to;
      }
    }
    if (plan_.streams) finish_streaming();
  }

 private:
  Tile locate(int64_t index) const {
    Tile tile{};
    const auto take = [&](int64_t length, int64_t cut) {
      if (cut >= length) return int64_t{0};
      const int64_t along = ceil_div(length, cut);
      return std::exchange(index, index / along) % along * cut;
    };
    for (int a = kW; a >= 0; --a) {
      tile.first[a] = take(problem_.targets(a), plan_.tile.length[a]);
      tile.target += tile.first[a] * target_pitches_.axis[a];
    }
    const int64_t per_batch = problem_.planes_per_batch(), inner = problem_.geometry.inner;
    const int64_t channel = take(inner, plan_.tile.channels);
    const int64_t plane = take(per_batch, plan_.tile.planes);
    tile.channels = std::min(plan_.tile.channels, inner - channel);
    tile.planes = std::min(plan_.tile.planes, per_batch - plane);
    tile.source = index * problem_.batch_pitch + plane * problem_.source_pitches.plane + channel;
    tile.target += (index * per_batch + plane) * target_pitches_.plane + channel;
    return tile;
  }

  // While a tile is worked on, what the next one adds is fetched. A tile that is too large for that
  // fetches its own sources, a little ahead.
  PrefetchWalks walks_for(const Tile& tile, const Tile& next) const {
    const Tile& fetched = plan_.prefetch == Prefetch::NextTile ? next : tile;
    int64_t sources[] = {fetched.planes, 0, 0, 0, fetched.channels}, first = fetched.source;
    int64_t targets[] = {fetched.planes, 0, 0, 0, fetched.channels};
    for (int a = 0; a < kAxes; ++a) {
      const Axis& axis = problem_.geometry.axes[a];
      const int64_t end = std::min(fetched.first[a] + plan_.tile.length[a], problem_.targets(a));
      Interval<int64_t> hull = problem_.transposed ? axis.hull<true>({fetched.first[a], end})
                                                   : axis.hull<false>({fetched.first[a], end});
      if (fetched.first[a] > tile.first[a]) {
        hull.begin = std::max(hull.begin, tables_[a].origin() + tables_[a].extent());
      }
      first += hull.begin * problem_.source_pitches.axis[a];
      sources[1 + a] = hull.end - hull.begin, targets[1 + a] = end - fetched.first[a];
    }
    const int size = traits_.declared_bytes;
    if (plan_.prefetch == Prefetch::OwnTile) {
      PrefetchWalk walk(first, sources, problem_.source_pitches, size, turns_.sources);
      walk.skip(plan_.chunk * tile.channels + kPrefetchLeadBytes / size);
      return {walk, {}};
    }
    PrefetchWalks walks;
    if (plan_.prefetches_sources)
      walks.sources = {first, sources, problem_.source_pitches, size, turns_.sources};
    if (!plan_.streams)
      walks.targets = {fetched.target, targets, target_pitches_, size, turns_.targets};
    return walks;
  }

  // Returns whether the tile differs from the last in more than its place.
  bool seek(const Tile& tile) {
    bool changed = std::exchange(planes_, tile.planes) != tile.planes;
    changed |= std::exchange(channels_, tile.channels) != tile.channels;
    bool is_all_padding = false;
    for (int a = 0; a < kAxes; ++a) {
      const int64_t left = problem_.targets(a) - tile.first[a];
      changed |= tables_[a].seek(tile.first[a], std::min(plan_.tile.length[a], left));
      is_all_padding |= tables_[a].extent() == 0;
    }
    // Otherwise the passes would still go through the other axes' sources.
    for (int a = 0; a < kAxes && is_all_padding; ++a) {
      if (!problem_.geometry.passes_through(a)) tables_[a].clear(), changed = true;
    }
    return changed;
  }

  void lay_out(const Tile& tile) {
    PassShape shape{tile.planes, tile.channels};
    for (int a = 0; a < kAxes; ++a) shape.length[a] = tables_[a].extent();
    shape.target = problem_.source_pitches, shape.tables = tables_;
    shape.index_taps = problem_.geometry.index_taps, shape.weights = problem_.weights;
    const bool counts = traits_.divides && problem_.divisor.fixed == 0;
    int64_t largest = 0;
    turns_ = {};
    for (int p = 0; p < plan_.pass_count; ++p) {
      const Pass& pass = plan_.passes[p];
      for (int a = 0; a < kAxes; ++a) {
        if ((shape.reduces[a] = pass.reduces(a))) shape.length[a] = tables_[a].size();
      }
      shape.divides = counts && !problem_.transposed && p == plan_.dividing_pass;
      shape.scale = shape.weights != nullptr && p == plan_.dividing_pass ? shape.weights->scale : 1;
      const bool has_weights = shape.weights != nullptr || (counts && problem_.transposed);
      shape.is_weighted = (has_weights && pass.axes != 0) || shape.scale != 1;
      if (pass.kernel == Kernel::Transpose) std::swap(shape.planes, shape.channels);
      shape.source = shape.target;
      shape.target =
          dense_pitches(shape.length[0], shape.length[1], shape.length[2], shape.channels);
      if (p + 1 == plan_.pass_count) {
        shape.target = target_pitches_;
      } else {
        const int64_t pixels = shape.length[0] * shape.length[1] * shape.length[2];
        largest =
            std::max(largest, pass.kernel == Kernel::Transpose
                                  ? transposed_size(shape.planes * shape.channels, pixels, traits_)
                                  : shape.planes * shape.target.plane);
      }
      shapes_[p] = shape;
      if (pass.kernel == Kernel::Window)
        layouts_[p].list_classes(shape, plan_.chunk, /*may_spill=*/true);
      if (pass.kernel == Kernel::Rows) layouts_[p].list_rows(shape);
      if (pass.kernel == Kernel::Scan) {
        // The lines are those of the first position along the scanned axis.
        PassShape lines = shape;
        lines.length[pass.axis()] = 1, lines.reduces[pass.axis()] = false;
        layouts_[p].list_classes(lines, 1, /*may_spill=*/false);
      }
      if (p == 0 || plan_.prefetch == Prefetch::NextTile) {
        const LoopCounts& turns = layouts_[p].turns;
        const bool scans = pass.kernel == Kernel::Scan;
        turns_.sources += turns.sources * (scans ? 1.5 * tables_[pass.axis()].extent() : 1);
        turns_.targets += turns.targets * (scans ? shape.length[pass.axis()] : 1);
      }
      if (shape.is_weighted && pass.kernel != Kernel::Window) list_weights(pass.axis());
    }
    if (plan_.pass_count == 1) return;
    const int64_t pitch = (ceil_div(largest, traits_.lanes) + 2) * traits_.lanes;
    for (int i = 0; i < std::min(plan_.pass_count - 1, 2); ++i) {
      buffers_[i] = {scratch_[i].reserve(pitch * traits_.state_bytes()), pitch, 0};
    }
  }

  void list_weights(int a) {
    const int64_t size = tables_[a].extent() + traits_.lanes;
    weights_[a] = weight_scratch_[a].reserve(size * traits_.lane_bytes);
    if (traits_.lane_bytes == sizeof(float)) {
      tables_[a].list_weights(static_cast<float*>(weights_[a]), size);
    } else {
      tables_[a].list_weights(static_cast<double*>(weights_[a]), size);
    }
  }

  // Dividing keeps the average of equal whole numbers exact. Multiplying is quicker, and as exact
  // for a power of two. Gradients have many more results for each load, so they always multiply.
  Finish finish_for(int64_t divisor) const {
    if (divisor == 1) return Finish::None;
    const bool is_power_of_two = divisor > 0 && (divisor & (divisor - 1)) == 0;
    return traits_.weighs && (problem_.transposed || is_power_of_two) ? Finish::Multiply
                                                                      : Finish::Divide;
  }

  void run_pass(int p, Job job) {
    const Pass& pass = plan_.passes[p];
    const PassShape& shape = shapes_[p];
    const Layout& layout = layouts_[p];
    const GeneralKernels& kernels = bound_.kernels;
    const int64_t fixed = traits_.divides && p == plan_.dividing_pass ? problem_.divisor.fixed : 0;
    if (pass.kernel == Kernel::Transpose) return transpose(shape, job, p < plan_.dividing_pass);
    if (pass.kernel != Kernel::Window) {
      const int a = pass.axis();
      job.table = &tables_[a], job.weights = weights_[a];
      job.source_pitch = shape.source.axis[a], job.target_pitch = shape.target.axis[a];
    }
    if (pass.kernel == Kernel::Rows) {
      if (fixed != 0 || shape.divides) job.finish = Finish::Divide, job.divisor = fixed;
      job.origins = part_of(layout.origins, {0, layout.origins.size()});
      job.row_pitch = layout.row_pitch;
      return kernels.rows(bound_.reduction, job);
    }
    for (const WindowClass& windows : layout.classes) {
      job.origins = part_of(layout.origins, windows.origins);
      job.groups = part_of(layout.groups, windows.groups);
      job.width = windows.width, job.spills = windows.spills;
      if (pass.kernel == Kernel::Scan) {
        scan(job, windows);
        continue;
      }
      job.divisor = fixed != 0 ? fixed : windows.divisor, job.finish = finish_for(job.divisor);
      job.is_weighted = shape.is_weighted, job.shifts_taps = shape.index_taps;
      job.lane_tap = shape.next_lane().tap, job.is_unordered = pass.is_unordered;
      if (windows.term_count() > plan_.chunk) {
        reduce_long_windows(bound_, plan_, shape, windows, job, partial_scratch_);
        continue;
      }
      job.terms = part_of(layout.terms, windows.terms);
      const int64_t reach = job.terms.first != job.terms.last ? job.terms.last[-1].offset : 0;
      bound_.run(kernels.window, job, windows.last_source + reach);
    }
  }

  void scan(Job job, const WindowClass& lines) {
    const Group& first = *job.groups.first;
    const bool is_alone = first.lines[0].target == first.lines[1].target && !job.from.scratch;
    job.suffixes = partial_scratch_.reserve(job.table->size() * (is_alone ? 1 : kGroupLines) *
                                            traits_.lanes * traits_.state_bytes());
    // The bounded kernel takes one line at a time, so it does not repeat a lone one.
    const int64_t reach = (job.table->extent() - 1) * job.source_pitch;
    bound_.run(bound_.kernels.scan, job, is_alone ? source_end_ : lines.last_source + reach);
  }

  void transpose(const PassShape& shape, const Job& job, bool interleaves) const {
    const int64_t planes = shape.planes * shape.channels;
    const int64_t pixels = shape.length[0] * shape.length[1] * shape.length[2];
    for (int f = 0; f < traits_.fields && pixels > 0; ++f) {
      const int64_t field = f * job.from.field_pitch * traits_.lane_bytes;
      bound_.kernels.transpose(static_cast<char*>(job.from.scratch) + field,
                               static_cast<char*>(job.to.scratch) + field,
                               interleaves ? planes : pixels, interleaves ? pixels : planes);
    }
  }

  const BoundKernels& bound_;
  const Traits& traits_;
  const Problem& problem_;
  const GeneralPlan& plan_;
  const Pitches target_pitches_;
  const int64_t source_end_;
  SpanTable tables_[kAxes];
  int64_t planes_ = 0, channels_ = 0;
  PassShape shapes_[GeneralPlan::kMaxPasses];
  std::vector<Layout> layouts_;
  LoopCounts turns_;
  // Pass p writes to buffer p % 2, unless it is the last.
  Place buffers_[2] = {};
  void* weights_[kAxes] = {};
  Scratch scratch_[2], weight_scratch_[kAxes], partial_scratch_;
};

}  // namespace

void run_general(const BoundKernels& bound, const Problem& problem, const GeneralPlan& plan) {
  parallel_for(plan.tiles, plan.grain,
               [&](int64_t begin, int64_t end) { Worker(bound, problem, plan).run(begin, end); });
}

}  // namespace torchpool::cpu
