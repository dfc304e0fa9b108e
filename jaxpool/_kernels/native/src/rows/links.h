// Links, each of which joins a row of one array to a row of another: a sparse matrix. This is the
// boundary between their handlers, their plans and their inner loops.
#pragma once

#include "../common/widths.h"

namespace jaxpool {

struct Job;

// The row that each link has at one of its ends. One out of range makes the link padding.
struct End {
  int64_t rows;
  const int32_t* marks;  // offsets, or an id for each link; if null, link i has row i
  bool by_offsets;
};

// From [batch, from.rows, heads, width] to [batch, to.rows, heads, width]. Everything but `source`
// is float32, or float64 if that is.
struct Links {
  int64_t batch, count, heads, width;
  End from, to;
  Type type;  // of `source`
  const void* source;
  // [batch, count, heads], or null. Where a guard is 0, huge values and NaN count as 0.
  const void *weights, *guards;
  // For a variance's gradient, or null: a link's weight is half of its target's row of `values`
  // less its source's row of `means`, times its source's row of `scales`.
  const void *values, *means, *scales;

  int64_t features() const { return heads * width; }
};

// Where a summary's results go. Those that are not wanted are null.
struct Summary {
  float *sum, *mean, *var, *std, *max, *min;
  float* residual;  // what the rounding of the mean left out
  int32_t *argmax, *argmin;
  double ddof, eps;
};

// Sums the weighted rows that are linked to each row of `target`.
Job FoldJob(const Links&, void* target);
// For each link and head, the dot product of its two rows.
Job DotJob(const Links&, const void* pooled, void* dots);
Job SummaryJob(const Links&, const Summary&);

// Rows in no order go straight to their groups, where that is quicker than sorting them.
bool ShouldScatter(const Links&);
Job ScatterJob(const Links&, const Operands&, bool zeroes_empty = true);

struct Link {
  int32_t number, from;
};

// One example's links, listed by the row that they lead to.
struct LinkList {
  Link At(int64_t place) const {
    if (sorted) return sorted[place];
    return {static_cast<int32_t>(place), from ? from[place] : static_cast<int32_t>(place)};
  }
  Range Of(int64_t row) const {
    return bounds ? Range{bounds[row], bounds[row + 1]} : Range{row, row + 1};
  }

  const int32_t* bounds;  // if null, each row has the link of its own number
  const Link* sorted;     // if null, the links are in order already
  const int32_t* from;
  int64_t size;
};

// Rows that are read side by side, and how many links ahead they are prefetched.
constexpr int kChunkLinks = 16;

// Sets aside a row's running total, in a wider type, so that its error stops growing.
class Spills;
void Spill(Spills&, int64_t row);

// An example's arrays, for the loop that visits links in their own order.
struct Scatter {
  Range links;
  void* target;
  int32_t *counts, *winners;  // either may be null; an extreme counts only up to 1
};
constexpr int kSpillAfter = 64;  // additions

// The inner loops, for one type. Each takes `Links` of one example.
struct LinkLoops {
  int64_t lanes;
  void (*fold)(const Links&, const LinkList&, Range rows, void* target, Spills&);
  void (*dot)(const Links&, Range links, const void* pooled, void* dots);
  // Not for float64. `state` has kSummaryBytes for each feature, and for 16 more.
  void (*summarise)(const Links&, const LinkList&, Range rows, const Summary&, void* state);
  void (*scatter)(const Links&, Mode, const Scatter&);  // for float32 and float64
};
constexpr int kSummaryBytes = 96;

}  // namespace jaxpool
