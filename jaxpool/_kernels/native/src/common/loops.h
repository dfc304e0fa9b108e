// The boundary between the kernels' plans, compiled once, and the inner loops in loops/, compiled
// for each type and instruction set.
#pragma once

#include "widths.h"

namespace jaxpool {

// One of the operands that a result is folded from.
struct Tap {
  int64_t offset;
  int32_t code, field;  // the winner bits that name this tap, and which bits those are
  double weight;
  float narrow_weight;
  bool fresh;  // no earlier result reads it, so it is worth prefetching

  void SetWeight(double value) { weight = value, narrow_weight = static_cast<float>(value); }
};

struct TapRange {
  int64_t size() const { return last - first; }
  const Tap& operator[](int64_t index) const { return first[index]; }

  const Tap *first, *last;
};

// The taps of some places in a `GroupList`, made as they are needed.
struct RowTaps {
  int64_t size() const { return places.end - places.begin; }
  Tap operator[](int64_t index) const { return At(places.begin + index); }
  Tap At(int64_t place) const {
    const int64_t row = order ? order[place] : place * rows + shift;
    return {start + row * features, static_cast<int32_t>(row), -1, 1, 1, true};
  }

  Range places;
  const int32_t* order;
  int64_t shift, start, features;
  int64_t rows = 1;  // how many neighbouring rows each place stands for, read as one wide row
};

// Partial results between passes. Each part of a fold's state has a plane of numbers as wide as a
// lane: first the values, and then any winner bits or further sums.
struct Scratch {
  template <class Lane>
  Lane* Plane(int number) const {
    return static_cast<Lane*>(values) + number * plane_length;
  }

  void* values = nullptr;
  int64_t plane_length = 0;
};

// Folds `taps` over `count` stretches of `length` elements. Distances count elements.
struct Sweep {
  TapRange taps;
  int64_t from, to, length;
  int64_t count = 1, from_step = 0, to_step = 0;
  int64_t from_ahead = 0, to_ahead = 0;  // how far on lies the memory that is needed next
  Scratch from_scratch, to_scratch;      // whichever of them the pass uses
  double divisor = 1;
  const double* lane_divisors = nullptr;  // if set, one more divisor for each lane
};

// What a sweep reads, and what it writes.
enum Pass { kSourceToTarget, kSourceToScratch, kScratchToScratch, kScratchToTarget, kPasses };

// Folds every `window` consecutive rows of scratch, at a cost that does not depend on `window`.
struct Slide {
  Scratch scratch;
  int64_t from, to;
  int64_t rows, length;  // of the results; `length` is at least a vector
  int64_t window;
  int32_t code_step;  // what one row further into a window adds to its winner
};

// Lines of an array, and a copy in which element i of line j lies at `i * count + j`.
struct Lines {
  void *array, *lanes;
  const int64_t* starts;
  int64_t count, length, bytes;  // `count` is a multiple of kTransposedLines, or fills a vector
  bool are_written;              // otherwise the copy is
};
constexpr int kTransposedLines = 8;

// The rows of all batches, listed group by group. Each batch ends with one more group, its padding.
struct GroupList {
  const int64_t* bounds;  // where in the list each group begins, and the last one ends
  // The row at each place, within its batch. If null, a batch's rows follow on from `first_rows`,
  // or if that is null too, from 0.
  const int32_t* order;
  const int64_t* first_rows;
};

// Folds a group of more than kChunkRows rows. Implemented in segments.cc.
class LongGroups;
constexpr int64_t kChunkRows = 16;  // read side by side
void FoldLongGroup(LongGroups&, int64_t group, RowTaps rows, int64_t to, double divisor);

// One thread's share of a segment problem.
struct GroupTask {
  Segments segments;
  GroupList list;
  Range groups;
  Range work;  // where a group and a row each count as 1
  LongGroups* long_groups;
};

constexpr int kMostLanes = 64;
constexpr int kMostUnrolledTaps = 4;

// The inner loops of one step, for one type.
struct Loops {
  int64_t lanes, lane_bytes, source_bytes, target_bytes;
  int planes;  // of scratch

  // Entry 0 takes any number of taps. Entry n, where there is one, takes n, and winners of a byte.
  // All need stretches of at least `lanes` elements.
  void (*sweep[kPasses][1 + kMostUnrolledTaps])(const Operands&, const Sweep&);
  // Of `count` elements, a multiple of two vectors: the even ones, then the odd; and the reverse.
  void (*deal)(Scratch, int64_t from, int64_t to, int64_t count);
  void (*interleave)(Scratch, int64_t from, int64_t to, int64_t count);
  void (*slide)(const Operands&, const Slide&);  // where the fold has one

  // For floats only. Both need at least `lanes` features.
  void (*run_groups)(const Operands&, const GroupTask&);
  void (*fold_chunk)(const Operands&, const RowTaps&, Scratch, int64_t to);
};

}  // namespace jaxpool
