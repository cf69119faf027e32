// Runs a reduction over every window of a problem, in either direction.
#pragma once

#include "cpu/blocked.h"
#include "cpu/doubling.h"
#include "cpu/parallel.h"
#include "cpu/scan.h"
#include "cpu/sweeper.h"
#include "cpu/tile.h"
#include "cpu/variants.h"
#include "cpu/wide.h"

namespace torchpool::cpu {

struct Operands {
  Source source;
  void* output;
  const uint8_t* source_taps = nullptr;
  void* output_taps = nullptr;
  const Divisor* divisor = nullptr;
};

// One thread's share.
template <class R>
class Worker {
  using Element = typename R::Element;
  using To = typename Writer<R>::To;

 public:
  Worker(const R& reduction, const Problem& problem, const Plan& plan, const Operands& operands)
      : reduction_(reduction),
        problem_(problem),
        plan_(plan),
        operands_(operands),
        tiles_(problem, plan, operands.source, operands.divisor) {}

  void run(int64_t begin, int64_t end) {
    tiles_.for_each(begin, end, [&](bool changed) {
      if (changed) lay_out();

      tiles_.aim(operands_.output, sizeof(Element));
      run_step(0, tensor_reader());
      if constexpr (!R::kReadsTaps) {
        for (int s = 1; s < plan_.step_count; ++s) {
          run_step(s, ScratchReader<R>(scratch_[(s - 1) % 2]));
        }
      }
    });
  }

 private:
  void lay_out() {
    for (int i = 0; i < std::min(plan_.step_count - 1, 2); ++i) {
      if (scratch_[i].size() < tiles_.scratch_size[i] + R::kLanes) {
        scratch_[i] = Scratch<R>(tiles_.scratch_size[i]);
      }
    }
    for (int s = 0; s < plan_.step_count; ++s) {
      Pass& pass = tiles_.passes[s];
      const Method method = plan_.steps[s].method;
      if (method <= Method::Gathered) sweepers_[s].lay_out(pass, method, problem_.is_planar());
      if (method == Method::Doubling) doubler_.lay_out(pass);
      if (const auto& divisors = tiles_.w_divisors(s);
          tiles_.has_w_as_channels(s) && !divisors.empty()) {
        channel_divisors_.assign(divisors.size() + R::kLanes, 1);
        std::copy(divisors.begin(), divisors.end(), channel_divisors_.begin());
        pass.channel_divisors = channel_divisors_.data();
      }
    }
  }

  TensorReader<R> tensor_reader() const {
    const int64_t at = tiles_.source_offset;
    return {reduction_, static_cast<const Element*>(operands_.source.data) + at,
            R::kReadsTaps ? operands_.source_taps + at : nullptr, -at, tiles_.source_end - at};
  }

  Writer<R> writer(int s) const {
    using Scaling = typename Writer<R>::Scaling;
    Scaling scaling = problem_.transposed ? Scaling::Multiply : Scaling::Divide;
    if (tiles_.w_divisors(s).empty()) scaling = Scaling::None;
    if (s < plan_.step_count - 1) {
      return {reduction_, To::Scratch, scaling, scratch_[s % 2].values(), scratch_[s % 2].taps()};
    }
    const int64_t at = tiles_.target_offset;
    Writer<R> writer{reduction_, To::Tensor, scaling, static_cast<Element*>(operands_.output) + at};
    if (R::kKeepsTaps && problem_.geometry.index_taps) {
      writer.to = To::TensorAndIndices;
      writer.taps = static_cast<int64_t*>(operands_.output_taps) + at;
      writer.first_index = tiles_.first_index;
    } else if (R::kKeepsTaps) {
      writer.taps = static_cast<uint8_t*>(operands_.output_taps) + at;
    }
    return writer;
  }

  // The compile-time conditions only keep kernels that no plan can ask for from being compiled.
  template <class Reader>
  void run_step(int s, const Reader& reader) {
    const Pass& pass = tiles_.passes[s];
    const Writer<R> to = writer(s);
    const Method method = plan_.steps[s].method;
    if (method <= Method::Gathered) sweepers_[s].run(pass, reader, to);
    if constexpr (!R::kReadsTaps) {
      if (method == Method::Blocked) reduce_blocked(pass, reader, to);
      if (method == Method::Scan) reduce_scan(pass, reader, to);
      if constexpr (R::kIsSum || std::is_same_v<Reader, TensorReader<R>>) {
        if (method == Method::Wide) reduce_wide(pass, reader, to);
        if (method == Method::Doubling) doubler_.run(pass, reader, to);
      }
    }
  }

  const R reduction_;
  const Problem& problem_;
  const Plan& plan_;
  const Operands& operands_;
  Tiles tiles_;
  Scratch<R> scratch_[2];
  Sweeper<R> sweepers_[Plan::kMaxSteps];
  // At most one step doubles, and at most one divides.
  Doubler<R> doubler_;
  std::vector<typename R::Lane> channel_divisors_;
};

template <class R>
void reduce(const R& reduction, Problem problem, Operands operands) {
  const int64_t inner = problem.geometry.inner;
  const bool pixels_are_dense = operands.source.pixel_pitch == inner;
  problem.geometry = simplified(problem.geometry, pixels_are_dense);
  if (pixels_are_dense) operands.source.pixel_pitch = problem.geometry.inner;
  problem.is_separable = !R::kReadsTaps;
  problem.is_sum = R::kIsSum;
  problem.lanes = R::kLanes;
  problem.merge_cost = R::kMergeCost;
  problem.read_cost = R::kReadCost;
  problem.state_bytes = sizeof(typename R::State) / R::kLanes;
  const Plan plan = make_plan(problem);
  for (int s = 0; s < plan.step_count; ++s) note_variant(plan.steps[s].method);
  parallel_for(Tiles::count(problem, plan, operands.source), plan.grain,
               [&](int64_t begin, int64_t end) {
                 Worker<R>(reduction, problem, plan, operands).run(begin, end);
               });
}

}  // namespace torchpool::cpu
