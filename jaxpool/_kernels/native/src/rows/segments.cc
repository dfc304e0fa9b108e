// Pooling of groups of rows that are given by ids or offsets, and its gradients.
//
// The rows are listed by group (groups.h), and each group is folded by itself. One running total
// would lose digits in a long group, so such a group is added up as a tree (pairwise summation,
// with 16 branches). Tasks get about equal numbers of rows, not of groups, so that one huge group
// cannot leave the other threads idle.
#include <atomic>
#include <map>

#include "../common/dispatch.h"
#include "groups.h"
#include "../common/jobs.h"
#include "links.h"
#include "../common/scratch.h"

namespace jaxpool {

// The giants are the groups that are too long for one task. Each task folds its own piece of such a
// group, and the task that is the last to finish folds the pieces' results.
class Giants {
 public:
  struct Giant {
    // The tasks that share the group, one partial result for each, and how many of them have
    // finished.
    Range tasks;
    ScratchBuffer pieces;
    std::atomic<int64_t> done{0};
  };

  // `task_work` is the units of work in one task. Each row and each group is one unit, so the row
  // at place p of group g is unit number p + g.
  Giants(const Loops& loops, const Groups& groups, const Segments& s, int64_t task_work) {
    const int64_t* const bounds = groups.list().bounds;
    for (int64_t group = 0; group < groups.size(); ++group) {
      const Range work{bounds[group] + group, bounds[group + 1] + group};
      if (work.size() <= 4 * task_work) continue;
      // An example's last group holds its unused rows, and has no result.
      if (group % (s.groups + 1) == s.groups) continue;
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

// Folds a group as a tree, so that the error of a sum grows with the logarithm of its length. Each
// chunk of rows pushes its result on a stack. Whenever the top kFanIn results each cover the same
// number of rows, they are merged into one.
class LongGroups {
 public:
  LongGroups(const Dispatch& dispatch, const Segments& segments, Giants* giants, Range tasks,
             int64_t task_work)
      : dispatch_(dispatch),
        giants_(giants),
        tasks_(tasks),
        task_work_(task_work),
        rows_(segments.rows),
        features_(segments.features),
        abreast_(Abreast(4 * dispatch.widest().lanes)) {}

  // Folds a group's `rows` and writes the result at `to`. For a giant it folds only the pieces that
  // belong to `tasks_`, and writes the result only if all the other pieces are done.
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

  // How many rows to read as one wide row: the least power of two that gives `block` elements, but
  // at most kChunkRows.
  int64_t Abreast(int64_t block, int64_t rows = 1) const {
    return rows * features_ >= block || rows == kChunkRows ? rows : Abreast(block, 2 * rows);
  }

  // Folds `rows`, and returns the few partial results that remain on the stack, as taps.
  TapRange Stack(RowTaps rows) {
    if (stack_.empty()) Allocate();
    const auto one_by_one = [&] { return TapRange{stack_.data(), Push(rows, stack_.data())}; };
    // Narrow rows are read `abreast_` at a time, as one wide row, to fill the vectors. Each wide
    // row starts at a row whose number is a multiple of `abreast_`, a power of two. So the low bits
    // of that number are 0, and setting them to a winner's position within the wide row gives the
    // winner's own row number.
    const Range all = rows.places;
    const int64_t first = RoundUp(all.begin + rows.shift, abreast_);
    const int64_t begin = first - rows.shift, count = (all.end - begin) / abreast_;
    if (abreast_ == 1 || rows.order || count < 2) return one_by_one();
    // The wide rows are folded into one wide row, and then its `abreast_` narrow rows into one.
    Tap* top = Push({{0, count}, nullptr, first, rows.start, features_, abreast_}, stack_.data());
    Within({{stack_.data(), top}, 0, top->offset, abreast_ * features_});
    Tap each[kChunkRows];
    for (int at = 0; at < abreast_; ++at) each[at] = {top->offset + at * features_, at, 0, 1, 1};
    Within({{each, each + abreast_}, 0, stack_[0].offset, features_});
    // In a tie of -0.0 and 0.0 the first must win, but wide rows are not compared in the order of
    // the rows within them. So if any feature's max or min is zero, the rows are folded again, one
    // by one.
    if (Selects(dispatch_.operands().mode) && HasZero(stack_[0].offset)) return one_by_one();
    // This pushes the rows before the first wide row, and then those after the last.
    rows.places = {all.begin, begin}, top = Push(rows, &stack_[1]);
    rows.places = {begin + count * abreast_, all.end};
    return {stack_.data(), Push(rows, top)};
  }

  // Folds `rows` chunk by chunk onto the stack from `top` on, and returns the new top. After every
  // kFanIn chunks there is one merge, after every kFanIn^2 a second, and so on.
  Tap* Push(RowTaps rows, Tap* top) {
    const int64_t length = features_ * rows.rows;
    const auto fold_chunk = dispatch_.ForLength(length).fold_chunk;
    const Range places = rows.places;
    for (int64_t place = places.begin, chunks = 0; place < places.end; place += kChunkRows) {
      for (int64_t n = chunks++; n > 0 && n % kFanIn == 0; n /= kFanIn) top = Merge(top, length);
      rows.places = {place, std::min(place + kChunkRows, places.end)};
      fold_chunk(dispatch_.operands(), rows, partials_, top++->offset);
    }
    return top;
  }

  // Whether any feature of the partial result at `at` is zero.
  bool HasZero(int64_t at) const {
    const auto in = [&](const auto* row) { return std::count(row + at, row + at + features_, 0); };
    return dispatch_.widest().lane_bytes == 8 ? in(partials_.Plane<double>(0))
                                              : in(partials_.Plane<float>(0));
  }

  // Runs a sweep that both reads and writes the stack's memory.
  void Within(Sweep sweep) const {
    sweep.from_scratch = sweep.to_scratch = partials_;
    dispatch_.Run(kScratchToScratch, sweep);
  }

  void Write(TapRange parts, Scratch from, int64_t to, double divisor) const {
    Sweep sweep{parts, 0, to, features_};
    sweep.from_scratch = from, sweep.divisor = divisor;
    dispatch_.Run(kScratchToTarget, sweep);
  }

  // Makes room for the stack. Each level of the tree leaves at most kFanIn - 1 results on it, and
  // two more entries hold the result being made and the output of a merge.
  void Allocate() {
    int64_t slots = 2;
    for (int64_t size = kChunkRows; size < rows_; size *= kFanIn) slots += kFanIn - 1;
    partials_ = ScratchBuffer(dispatch_.widest(), slots * abreast_ * features_);
    stack_.resize(slots);
    for (int64_t at = 0; at < slots; ++at) stack_[at] = {at * abreast_ * features_, 0, 0, 1, 1};
  }

  // Merges the top kFanIn results into one. A sweep cannot work in place, so it writes to the free
  // entry above them, which is then swapped with the lowest of them.
  Tap* Merge(Tap* top, int64_t length) {
    Tap* const first = top - kFanIn;
    Within({{first, top}, 0, top->offset, length});
    std::swap(*first, *top);
    return first + 1;
  }

  const Dispatch& dispatch_;
  Giants* const giants_;
  const Range tasks_;
  const int64_t task_work_, rows_, features_;
  // How many consecutive narrow rows are read as one wide row.
  const int64_t abreast_;
  ScratchBuffer partials_;
  std::vector<Tap> stack_;
};

void FoldLongGroup(LongGroups& groups, int64_t group, RowTaps rows, int64_t to, double divisor) {
  groups.Fold(group, rows, to, divisor);
}

Job SegmentJob(const Operands& operands, const Segments& segments) {
  // The same problem as links, one from each row to its group, in case `ScatterJob` is quicker.
  Links links{segments.batch, segments.rows, 1, segments.features, {segments.rows}};
  links.to = {segments.groups, segments.ids_or_offsets, segments.by_offsets};
  links.type = operands.type, links.source = operands.source;
  const bool uses_all_rows = operands.mode != Mode::kFirst && operands.mode != Mode::kLast;
  const bool folds_all = uses_all_rows && !operands.backward();
  if (folds_all && ShouldScatter(links)) return ScatterJob(links, operands, segments.zeroes_empty);
  const Dispatch dispatch(operands);
  const auto groups = std::make_shared<const Groups>(segments);
  // A task gets at least kChunkRows rows. A giant keeps one row of partial results for each of its
  // tasks, and with fewer rows in a task those would take about as much memory as the input.
  const int64_t task_work =
      std::max(CeilDiv(kTaskBytes, segments.features * dispatch.widest().source_bytes), kChunkRows);
  // Only a fold of all of a group's rows has giants. For other steps, INT32_MAX ensures that no
  // group is long enough to be one.
  const auto giants = std::make_shared<Giants>(dispatch.widest(), *groups, segments,
                                               folds_all ? task_work : INT32_MAX);
  const auto run = [=](Range tasks) {
    const Range work{tasks.begin * task_work, tasks.end * task_work};
    // A task's work may start in the middle of a group. The task then takes its share of that group
    // if the step is a gradient, or if the group is one of the `Giants`. Otherwise the task in
    // which the group starts does all of it.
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
