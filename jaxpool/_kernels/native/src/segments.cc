// Pooling of groups of rows, and its gradients.
#include <atomic>
#include <map>

#include "dispatch.h"
#include "groups.h"
#include "jobs.h"
#include "links.h"
#include "scratch.h"

namespace jaxpool {

// The groups that are too long for one task. Each task folds its own piece of such a group, and
// whichever finishes last folds the pieces.
class Giants {
 public:
  struct Giant {
    Range tasks;
    ScratchBuffer pieces;
    std::atomic<int64_t> done{0};
  };

  Giants(const Loops& loops, const Groups& groups, const Segments& s, int64_t task_work) {
    const int64_t* const bounds = groups.list().bounds;
    for (int64_t group = 0; group < groups.size(); ++group) {
      const Range work{bounds[group] + group, bounds[group + 1] + group};
      if (work.size() <= 4 * task_work) continue;
      if (group % (s.groups + 1) == s.groups) continue;  // which is the padding
      Giant& giant = all_[group];
      giant.tasks = {work.begin / task_work, CeilDiv(work.end, task_work)};
      giant.pieces = ScratchBuffer(loops, giant.tasks.size() * s.features);
    }
  }

  Giant* Find(int64_t group) {
    const auto found = all_.find(group);
    return found == all_.end() ? nullptr : &found->second;
  }

 private:
  std::map<int64_t, Giant> all_;
};

// Folds a group as a tree, so that the error of a sum grows with the logarithm of its length.
// Each chunk of rows pushes a partial result on a stack, where kFanIn of one size merge into one.
class LongGroups {
 public:
  LongGroups(const Dispatch& dispatch, const Segments& segments, Giants* giants, Range tasks,
             int64_t task_work)
      : dispatch_(dispatch),
        giants_(giants),
        tasks_(tasks),
        task_work_(task_work),
        rows_(segments.rows),
        features_(segments.features) {}

  void Fold(int64_t group, RowTaps rows, int64_t to, double divisor) {
    Giants::Giant* const giant = giants_->Find(group);
    if (!giant) return Write(Stack(rows), partials_, to, divisor);
    const Range all = rows.places, tasks = giant->tasks;
    const Range own{std::max(tasks.begin, tasks_.begin), std::min(tasks.end, tasks_.end)};
    for (int64_t task = own.begin; task < own.end; ++task) {
      rows.places = {std::max(all.begin, task * task_work_ - group),
                     std::min(all.end, (task + 1) * task_work_ - group)};
      Sweep sweep{Stack(rows), 0, (task - tasks.begin) * features_, features_};
      sweep.from_scratch = partials_, sweep.to_scratch = giant->pieces;
      dispatch_.Run(kScratchToScratch, sweep);
    }
    if (own.size() == 0 || (giant->done += own.size()) < tasks.size()) return;
    std::vector<Tap> pieces(tasks.size());
    for (int64_t at = 0; at < tasks.size(); ++at) pieces[at] = {at * features_, 0, 0, 1, 1};
    Write({pieces.data(), pieces.data() + pieces.size()}, giant->pieces, to, divisor);
  }

 private:
  static constexpr int64_t kFanIn = 16;

  // Returns the partial results that the rows leave on the stack.
  TapRange Stack(RowTaps rows) {
    if (stack_.empty()) Allocate();
    const auto fold_chunk = dispatch_.ForLength(features_).fold_chunk;
    const Range places = rows.places;
    Tap* top = stack_.data();
    for (int64_t place = places.begin, chunks = 0; place < places.end; place += kChunkRows) {
      for (int64_t n = chunks++; n > 0 && n % kFanIn == 0; n /= kFanIn) top = Merge(top);
      rows.places = {place, std::min(place + kChunkRows, places.end)};
      fold_chunk(dispatch_.operands(), rows, partials_, top++->offset);
    }
    return {stack_.data(), top};
  }

  void Write(TapRange parts, Scratch from, int64_t to, double divisor) const {
    Sweep sweep{parts, 0, to, features_};
    sweep.from_scratch = from, sweep.divisor = divisor;
    dispatch_.Run(kScratchToTarget, sweep);
  }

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
  Giants* const giants_;
  const Range tasks_;
  const int64_t task_work_, rows_, features_;
  ScratchBuffer partials_;
  std::vector<Tap> stack_;
};

void FoldLongGroup(LongGroups& groups, int64_t group, RowTaps rows, int64_t to, double divisor) {
  groups.Fold(group, rows, to, divisor);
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
  const bool may_scatter = operands.backward() ? operands.mode == Mode::kSum : uses_all_rows;
  if (may_scatter && ShouldScatter(links, operands.backward())) return ScatterJob(links, operands);
  const Dispatch dispatch(operands);
  const auto groups = std::make_shared<const Groups>(segments);
  // With fewer rows in a task, a giant's pieces would take as much memory as its rows.
  const int64_t task_work =
      std::max(CeilDiv(kTaskBytes, segments.features * dispatch.widest().source_bytes), kChunkRows);
  const bool has_giants = uses_all_rows && !operands.backward();
  const auto giants = std::make_shared<Giants>(dispatch.widest(), *groups, segments,
                                               has_giants ? task_work : INT32_MAX);
  const auto run = [=](Range tasks) {
    const Range work{tasks.begin * task_work, tasks.end * task_work};
    // Backward, tasks share any group's rows. Forward, only a giant's.
    Range own{groups->After(work.begin), groups->After(work.end)};
    if (own.begin > 0 && (operands.backward() || giants->Find(own.begin - 1))) --own.begin;
    LongGroups long_groups(dispatch, segments, giants.get(), tasks, task_work);
    dispatch.ForLength(segments.features)
        .run_groups(operands, {segments, groups->list(), own, work, &long_groups});
    dispatch.Finish();
  };
  return {CeilDiv(segments.batch * segments.rows + groups->size(), task_work), run};
}

}  // namespace jaxpool
