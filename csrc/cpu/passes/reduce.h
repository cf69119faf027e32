// Reduces windows of any kind straight from the tensor, in a pass for each axis or group of axes.
#pragma once

#include "cpu/parallel.h"
#include "cpu/passes/blocked.h"
#include "cpu/passes/columns.h"
#include "cpu/passes/direct.h"
#include "cpu/passes/scan.h"
#include "cpu/passes/tile.h"
#include "cpu/passes/wide.h"

namespace torchpool::cpu {

// One thread's share. With kOnePass the plan is a single Method::Direct.
template <class R, bool kOnePass>
class PassWorker {
  using Element = typename R::Element;
  using To = typename Writer<R>::To;

 public:
  PassWorker(const R& reduction, const Problem& problem, const Plan& plan)
      : reduction_(reduction), problem_(problem), plan_(plan), tiles_(problem, plan) {}

  void run(int64_t begin, int64_t end) {
    tiles_.for_each(begin, end, [&](bool changed) {
      if (changed) lay_out();
      tiles_.aim();
      run_step(0, tensor_reader());
      if constexpr (!kOnePass) {
        for (int s = 1; s < plan_.step_count; ++s) {
          run_step(s, ScratchReader<R>(scratch_[(s - 1) % 2]));
        }
      }
    });
    if (plan_.streams) finish_streaming();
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
      if (method == Method::Direct) direct_[s].lay_out(pass, problem_.is_planar());
      if constexpr (!kOnePass) {
        if (method == Method::Permuted || method == Method::Gathered) columns_.lay_out(pass);
        if (const auto& divisors = tiles_.w_divisors(s);
            tiles_.has_w_as_channels(s) && !divisors.empty()) {
          channel_divisors_.assign(divisors.size() + R::kLanes, 1);
          std::copy(divisors.begin(), divisors.end(), channel_divisors_.begin());
          pass.channel_divisors = channel_divisors_.data();
        }
      }
    }
  }

  TensorReader<R> tensor_reader() const {
    const int64_t at = tiles_.source_offset;
    return {reduction_, static_cast<const Element*>(problem_.source.data) + at,
            R::kReadsTaps ? static_cast<const uint8_t*>(problem_.source_taps) + at : nullptr,
            tiles_.source_end - at};
  }

  Writer<R> writer(int s) const {
    using Scaling = typename Writer<R>::Scaling;
    Scaling scaling = problem_.transposed ? Scaling::Multiply : Scaling::Divide;
    if (tiles_.w_divisors(s).empty()) scaling = Scaling::None;
    if (s < plan_.step_count - 1) {
      return {reduction_, To::Scratch, scaling, scratch_[s % 2].values(), scratch_[s % 2].taps()};
    }
    const int64_t at = tiles_.target_offset;
    Writer<R> writer{reduction_, plan_.streams ? To::Stream : To::Tensor, scaling,
                     static_cast<Element*>(problem_.output) + at};
    if (R::kKeepsTaps && problem_.geometry.index_taps) {
      writer.to = To::TensorAndIndices;
      writer.taps = static_cast<int64_t*>(problem_.output_taps) + at;
      writer.first_index = tiles_.first_index;
    } else if (R::kKeepsTaps) {
      writer.taps = static_cast<uint8_t*>(problem_.output_taps) + at;
    }
    return writer;
  }

  // The compile-time conditions only keep kernels that no plan can ask for from being compiled.
  template <class Reader>
  void run_step(int s, const Reader& reader) {
    const Pass& pass = tiles_.passes[s];
    const Writer<R> to = writer(s);
    const Method method = plan_.steps[s].method;
    if (method == Method::Direct) direct_[s].run(pass, reader, to);
    if constexpr (!kOnePass) {
      if (method == Method::Blocked) reduce_blocked(pass, reader, to);
      if (method == Method::Scan) reduce_scan(pass, reader, to);
      // Only a sum can take W after another step.
      if constexpr (R::kIsSum || kIsTensor<Reader>) {
        if (method == Method::Wide) reduce_wide(pass, reader, to);
        if (method == Method::Gathered)
          columns_.template run<Column<R>::template Gathered>(pass, reader, to);
      }
      if constexpr (R::kIsSum) {
        if (method == Method::Permuted)
          columns_.template run<Column<R>::template Permuted>(pass, reader, to);
      }
    }
  }

  const R reduction_;
  const Problem& problem_;
  const Plan& plan_;
  Tiles tiles_;
  Scratch<R> scratch_[2];
  DirectPass<R> direct_[Plan::kMaxSteps];
  // At most one step takes W, and at most one divides.
  ColumnPass<R> columns_;
  std::vector<typename R::Lane> channel_divisors_;
};

template <class R, bool kOnePass = false>
void reduce_in_passes(const R& reduction, const Operands& operands) {
  static_assert(kOnePass || R::kIsSeparable);
  Problem problem{operands};
  problem.divides = R::kDivides;
  problem.is_one_pass = kOnePass;
  problem.lanes = R::kLanes;
  problem.element_bytes = sizeof(typename R::Element);
  problem.state_bytes = sizeof(typename R::State) / R::kLanes;
  problem.merge_cost = R::kMergeCost;
  problem.read_cost = R::kReadCost;
  const Plan plan = make_plan(problem);
  parallel_for(Tiles::count(problem, plan), plan.grain, [&](int64_t begin, int64_t end) {
    PassWorker<R, kOnePass>(reduction, problem, plan).run(begin, end);
  });
}

// For problems with channels, at most kMaxDirectTerms terms and, if transposed, one divisor.
template <class R>
void reduce_in_one_pass(const R& reduction, const Operands& operands) {
  reduce_in_passes<R, true>(reduction, operands);
}

}  // namespace torchpool::cpu
