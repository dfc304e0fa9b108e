// The boundary between the kernels' plans, compiled once, and the inner loops in loops/, compiled
// for each type and instruction set.
#pragma once

#include "widths.h"

namespace jaxpool {

// One input of a fold: the memory `offset` elements from the place being read, with its weight.
struct Tap {
  int64_t offset;
  // A winner's bits hold one tap number for each axis. `field` masks the bits that matter to this
  // tap, and the winner names this tap if `(winner & field) == code`.
  int32_t code, field;
  double weight;
  // The weight rounded to float32, so that float32 loops need not convert it.
  float narrow_weight;
  // Whether no earlier result has read this tap's memory, so that it is worth prefetching.
  bool fresh;

  void SetWeight(double value) { weight = value, narrow_weight = static_cast<float>(value); }
};

struct TapRange {
  int64_t size() const { return last - first; }
  const Tap& operator[](int64_t index) const { return first[index]; }

  const Tap *first, *last;
};

// Presents some rows of a `GroupList` as taps, so that the folds of windows serve groups of rows
// too. Each tap is computed when it is asked for, and none is stored.
struct RowTaps {
  int64_t size() const { return places.end - places.begin; }
  Tap operator[](int64_t index) const { return At(places.begin + index); }
  Tap At(int64_t place) const {
    const int64_t row = order ? order[place] : place * rows + shift;
    return {start + row * features, static_cast<int32_t>(row), -1, 1, 1, true};
  }

  // The positions in the `GroupList` that these rows take, and that list's `order`.
  Range places;
  const int32_t* order;
  // Without an `order`, adding `shift` to a place gives its row's number within the example.
  // `start` is the offset of the example's first element, and `features` is the length of a row.
  int64_t shift, start, features;
  // How many consecutive rows make one tap. Narrow rows can be read several at a time, as one wide
  // row.
  int64_t rows = 1;
};

// Memory for partial results between two passes. It is a few arrays of equal length, called planes:
// the first holds the values, and the others any winners or further sums.
struct Scratch {
  template <class Lane>
  Lane* Plane(int number) const {
    return static_cast<Lane*>(values) + number * plane_length;
  }

  void* values = nullptr;
  int64_t plane_length = 0;
};

// One call of an inner loop. For each of `count` stretches of `length` elements, it folds what lies
// at `taps` into one result per element. The first stretch is read at `from` and written at `to`,
// and each next one `from_step` and `to_step` further on. All distances count elements.
struct Sweep {
  TapRange taps;
  int64_t from, to, length;
  int64_t count = 1, from_step = 0, to_step = 0;
  // How far ahead of its reads and of its writes the loop prefetches.
  int64_t from_ahead = 0, to_ahead = 0;
  // These are used only if the sweep reads scratch, or writes it.
  Scratch from_scratch, to_scratch;
  double divisor = 1;
  // Unless this is null, it has one divisor for each lane of a vector. Every vector of results is
  // divided by these as well as by `divisor`.
  const double* lane_divisors = nullptr;
};

// What a sweep reads, and what it writes.
enum Pass { kSourceToTarget, kSourceToScratch, kScratchToScratch, kScratchToTarget, kPasses };

// One call of van Herk's loop (loops/slide.h), which folds every `window` consecutive rows of
// scratch at a cost that does not depend on `window`.
struct Slide {
  Scratch scratch;
  // Where the rows that are read, and those that are written, start in `scratch`.
  int64_t from, to;
  // The results are `rows` rows of `length` elements, which must fill at least a vector.
  int64_t rows, length;
  int64_t window;
  // How much a winner's code grows if the winner lies one row further into its window.
  int32_t code_step;
};

// One call of the transposing loop, which copies between `count` lines of `array` and the buffer
// `lanes`. Line j is the `length` elements, of `bytes` bytes each, from `starts[j]` on. Its element
// i lies at `i * count + j` in the buffer.
struct Lines {
  void *array, *lanes;
  const int64_t* starts;
  int64_t count, length, bytes;  // `count` is a multiple of kTransposedLines, or fills a vector
  // If true, the buffer is copied into the lines. If false, the lines are copied into the buffer.
  bool are_written;
};
// The transposing loop moves at most this many lines at once.
constexpr int kTransposedLines = 8;

// The rows of every example, listed group by group. Each example ends with one extra group, which
// holds the rows that belong to none.
struct GroupList {
  // A place is a position in the list. Group g takes those from `bounds[g]` up to `bounds[g + 1]`.
  const int64_t* bounds;
  // `order` gives the row at each place of the list, counted within its example. It is null if the
  // rows are sorted by group already. An example's first place then holds the row that its entry in
  // `first_rows` names, or row 0 if `first_rows` is null too.
  const int32_t* order;
  const int64_t* first_rows;
};

// Holds the state with which `FoldLongGroup` folds a group of more than kChunkRows rows. Both are
// in rows/segments.cc.
class LongGroups;
// A group's rows are folded in chunks of this many, each in one call of a loop.
constexpr int64_t kChunkRows = 16;
void FoldLongGroup(LongGroups&, int64_t group, RowTaps rows, int64_t to, double divisor);

// One thread's share of a segment problem.
struct GroupTask {
  Segments segments;
  GroupList list;
  Range groups;
  // This thread's share of all the work, in which each group and each row counts as one unit. The
  // row at place p of group g is unit number p + g.
  Range work;
  LongGroups* long_groups;
};

constexpr int kMostLanes = 64;
constexpr int kMostUnrolledTaps = 4;

// The inner loops of one step, for one type.
struct Loops {
  // The lanes in a vector, and the sizes of one lane, one source element and one target element.
  int64_t lanes, lane_bytes, source_bytes, target_bytes;
  // How many planes of scratch a partial result takes.
  int planes;

  // For each kind of pass, entry 0 is a loop for any number of taps. Entry n, unless it is null, is
  // unrolled for exactly n taps and needs one-byte winners. All need stretches of at least `lanes`
  // elements.
  void (*sweep[kPasses][1 + kMostUnrolledTaps])(const Operands&, const Sweep&);
  // `deal` reorders `count` elements so that those at even positions come first, and then those at
  // odd ones. `interleave` undoes that. `count` must be a multiple of two vectors.
  void (*deal)(Scratch, int64_t from, int64_t to, int64_t count);
  void (*interleave)(Scratch, int64_t from, int64_t to, int64_t count);
  // Van Herk's loop (see `Slide`), or null for plain sums, which do not use it.
  void (*slide)(const Operands&, const Slide&);

  // The loops over groups of rows. They exist for floats only, and need at least `lanes` features.
  void (*run_groups)(const Operands&, const GroupTask&);
  void (*fold_chunk)(const Operands&, const RowTaps&, Scratch, int64_t to);
};

}  // namespace jaxpool
