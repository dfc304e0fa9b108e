// Pooling of groups of rows, and its gradients.
#include "dispatch.h"
#include "groups.h"
#include "jobs.h"
#include "links.h"
#include "scratch.h"

namespace jaxpool {

// Folds a group as a tree, so that the error of a sum grows with the logarithm of its length.
// Each chunk of rows pushes a partial result on a stack, where kFanIn of one size merge into one.
class LongGroups {
 public:
  LongGroups(const Dispatch& dispatch, const Segments& segments)
      : dispatch_(dispatch), rows_(segments.rows), features_(segments.features) {}

  void Fold(RowTaps rows, int64_t to, double divisor) {
    if (stack_.empty()) Allocate();
    const auto fold_chunk = dispatch_.ForLength(features_).fold_chunk;
    const Range places = rows.places;
    Tap* top = stack_.data();
    for (int64_t place = places.begin, chunks = 0; place < places.end; place += kChunkRows) {
      for (int64_t n = chunks++; n > 0 && n % kFanIn == 0; n /= kFanIn) top = Merge(top);
      rows.places = {place, std::min(place + kChunkRows, places.end)};
      fold_chunk(dispatch_.operands(), rows, partials_, top++->offset);
    }
    Sweep sweep{{stack_.data(), top}, 0, to, features_};
    sweep.from_scratch = partials_, sweep.divisor = divisor;
    dispatch_.Run(kScratchToTarget, sweep);
  }

 private:
  static constexpr int64_t kFanIn = 16;

  // Every size leaves fewer than kFanIn on the stack; two more are being made and merged into.
  void Allocate() {
    int64_t slots = 2;
    for (int64_t size = kChunkRows; size < rows_; size *= kFanIn) slots += kFanIn - 1;
    partials_ = ScratchBuffer(dispatch_.widest(), slots * features_);
    stack_.resize(slots);
    for (int64_t slot = 0; slot < slots; ++slot) stack_[slot] = {slot * features_, 0, 0, 1, 1};
  }

  // A sweep cannot work in place, so it writes to the free slot, which then changes places.
  Tap* Merge(Tap* top) {
    Tap* const first = top - kFanIn;
    Sweep sweep{{first, top}, 0, top->offset, features_};
    sweep.from_scratch = sweep.to_scratch = partials_;
    dispatch_.Run(kScratchToScratch, sweep);
    std::swap(*first, *top);
    return first + 1;
  }

  const Dispatch& dispatch_;
  const int64_t rows_, features_;
  ScratchBuffer partials_;
  std::vector<Tap> stack_;
};

void FoldLongGroup(LongGroups& groups, RowTaps rows, int64_t to, double divisor) {
  groups.Fold(rows, to, divisor);
}

Job SegmentJob(const Operands& operands, const Segments& segments) {
  // Backward, no row of the source is read through these.
  const Links links{segments.batch,
                    segments.rows,
                    1,
                    segments.features,
                    {segments.rows, nullptr, false},
                    {segments.groups, segments.ids_or_offsets, segments.by_offsets},
                    operands.type,
                    operands.source,
                    nullptr,
                    nullptr};
  const bool uses_all_rows = operands.mode != Mode::kFirst && operands.mode != Mode::kLast;
  if (uses_all_rows && ShouldScatter(links, operands.backward()))
    return ScatterJob(links, operands);
  const Dispatch dispatch(operands);
  const auto groups = std::make_shared<const Groups>(segments);
  const int64_t task_work = CeilDiv(kTaskBytes, segments.features * dispatch.widest().source_bytes);
  const auto run = [=](Range tasks) {
    const Range work{tasks.begin * task_work, tasks.end * task_work};
    // Backward, tasks share a long group's rows; forward, it belongs to the task where it starts.
    const Range own{std::max<int64_t>(groups->After(work.begin) - operands.backward(), 0),
                    groups->After(work.end)};
    LongGroups long_groups(dispatch, segments);
    dispatch.ForLength(segments.features)
        .run_groups(operands, {segments, groups->list(), own, work, &long_groups});
    dispatch.Finish();
  };
  return {CeilDiv(segments.batch * segments.rows + groups->size(), task_work), run};
}

}  // namespace jaxpool
