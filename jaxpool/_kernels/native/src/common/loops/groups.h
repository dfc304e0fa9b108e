// The loops that pool groups of rows, and those of their gradients.
//
// Each row of a group is one tap of a fold, and vectors run along the features. So a result is made
// in registers and written once, where adding row by row would read and write it for every row.
#pragma once

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class A>
struct Group {
  int64_t number;
  // Whether this is an example's extra group, which holds the rows that belong to none and has no
  // result.
  bool is_padding;
  // Where all the group's rows are in the `GroupList`.
  Range places;
  // The rows that the result is made from: all of them, or only the first or the last.
  RowTaps used;
  // Where the group's result starts in the pooled array.
  int64_t pooled;
  A divisor;
};

// Calls `visit` with a `Group` for each of the task's groups.
template <class A, class Visit>
INLINE void ForEachGroup(const GroupTask& task, Mode mode, Visit visit) {
  const Segments s = task.segments;
  const GroupList list = task.list;
  const Range groups = task.groups;
  int64_t batch = groups.begin / (s.groups + 1), id = groups.begin % (s.groups + 1);
  for (int64_t group = groups.begin; group < groups.end; ++group) {
    const Range places{list.bounds[group], list.bounds[group + 1]};
    const bool is_padding = id == s.groups;
    Range used{places.begin, is_padding ? places.begin : places.end};
    if (mode == Mode::kFirst) used.end = std::min(used.end, used.begin + 1);
    if (mode == Mode::kLast) used.begin = std::max(used.end - 1, used.begin);
    A divisor = 1;
    if (mode == Mode::kMean || mode == Mode::kSqrt) divisor = std::max<int64_t>(used.size(), 1);
    if (mode == Mode::kSqrt) divisor = __builtin_sqrt(divisor);
    // Places count through all examples. If the rows need no `order`, adding `shift` to a place
    // gives the row's number within its example.
    const int64_t shift = (list.first_rows ? list.first_rows[batch] : 0) - batch * s.rows;
    const RowTaps taps{used, list.order, shift, batch * s.rows * s.features, s.features};
    visit(Group<A>{group, is_padding, places, taps, (batch * s.groups + id) * s.features, divisor});
    if (++id > s.groups) id = 0, ++batch;
  }
}

// Folds one or more `rows` into one row of results, four vectors of features at a time, and writes
// it at `target`. Vectors that would pass the end of the row are moved back to end with it.
template <class Fold, class From, class To>
INLINE void FoldRows(const From& from, const RowTaps& rows, const To& to, int64_t target,
                     [[maybe_unused]] typename Fold::Lane divisor) {
  using A = typename Fold::Lane;
  constexpr int N = kLanes<A>, kBlock = kSlots * N;
  const int64_t features = rows.features * rows.rows,
                last_block = std::max<int64_t>(features - kBlock, 0);
  const int64_t ahead =
      std::max<int64_t>(kAheadBytes / sizeof(typename From::Element), kChunkRows * features);
  Reader<From> read{from, 0, ahead, {}};
  EACH_SLOT(read.lags[slot] = std::min<int64_t>(slot * N, features - N));
  for (int64_t next = 0; next < features; next += kBlock) {
    read.at = std::min(next, last_block);
    Slots<A> states;
    Fold::Reduce(states, read, rows, rows);
    if constexpr (Fold::kDivides) {
      if (divisor != 1) EACH_SLOT(Fold::Divide(states[slot], Splat<A, N>(divisor)));
    }
    EACH_SLOT(to.Put(target + read.at + read.lags[slot], states[slot]));
  }
}

template <class Fold, class From>
void FoldChunk(const Operands& operands, const RowTaps& given_rows, Scratch scratch, int64_t to) {
  const RowTaps rows = given_rows;
  FoldRows<Fold>(From(operands, {}), rows, InScratch<Fold>(operands, scratch), to, 1);
}

template <class Fold, class From, class To>
void FoldGroups(const Operands& operands, const GroupTask& task) {
  using A = typename Fold::Lane;
  const From from(operands, {});
  const To to(operands, {});
  ForEachGroup<A>(task, operands.mode, [&](const Group<A>& group) INLINE_LAMBDA {
    const RowTaps& rows = group.used;
    if (rows.size() > kChunkRows) {
      FoldLongGroup(*task.long_groups, group.number, rows, group.pooled, group.divisor);
    } else if (rows.size() > 0) {
      FoldRows<Fold>(from, rows, to, group.pooled, group.divisor);
    } else if (!group.is_padding) {
      for (int64_t next = 0; next < rows.features; next += kLanes<A>) {
        const int64_t at = group.pooled + std::min(next, rows.features - kLanes<A>);
        task.segments.zeroes_empty ? to.PutEmpty(at) : to.Put(at, Fold::OfNoTaps());
      }
    }
  });
}

// Writes the gradient of each row from its group's cotangent: a share of it for a sum or a mean,
// and all of it where the row won a max. Rows that the result did not use get zeros.
template <class Fold, class From, class To>
void SpreadGroups(const Operands& operands, const GroupTask& task) {
  using A = typename Fold::Lane;
  constexpr int N = kLanes<A>;
  const From from(operands, {});
  const To to(operands, {});
  const Range work = task.work;
  const int64_t features = task.segments.features, batch_size = task.segments.rows * features;
  ForEachGroup<A>(task, operands.mode, [&](const Group<A>& group) INLINE_LAMBDA {
    const Range used = group.used.places;
    // The group's rows that are this task's to write. The row at place p is unit `p + group.number`
    // of the work.
    const Range own{std::max(group.places.begin, work.begin - group.number),
                    std::min(group.places.end, work.end - group.number)};
    const A weight = 1 / group.divisor;
    if (features <= 2 * N && own.size() > 0 && used.begin <= own.begin && own.end <= used.end) {
      // If a row is at most two vectors long, the group's cotangent stays in registers for all its
      // rows.
      const State<A> head = from.Get(group.pooled), tail = from.Get(group.pooled + features - N);
      for (int64_t place = own.begin; place < own.end; ++place) {
        Tap tap = group.used.At(place);
        tap.SetWeight(weight);
        to.Put(tap.offset, Fold::Term(head, tap));
        if (features > N) to.Put(tap.offset + features - N, Fold::Term(tail, tap));
      }
      return;
    }
    for (int64_t place = own.begin; place < own.end; ++place) {
      Tap tap = group.used.At(place);
      tap.SetWeight(weight);
      // Where groups are given by offsets, the rows before the first offset belong to no group.
      // `Groups` (rows/groups.h) lists them as if they followed the example's last row, so their
      // addresses are moved back by one example here.
      if (tap.offset >= group.used.start + batch_size) tap.offset -= batch_size;
      const bool is_used = used.begin <= place && place < used.end;
      for (int64_t next = 0; next < features; next += N) {
        const int64_t at = std::min(next, features - N);
        State<A> state = Fold::OfNoTaps();
        if (is_used) state = Fold::Term(from.Get(group.pooled + at), tap);
        to.template WillPut<1>(tap.offset + at + kAheadBytes / sizeof(typename To::Element));
        to.Put(tap.offset + at, state);
      }
    }
  });
}

}  // namespace jaxpool::JAXPOOL_WIDTH
