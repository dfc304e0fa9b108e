// Links, each of which joins a row of one array to a row of another: a sparse matrix. This is the
// boundary between their handlers, their plans and their inner loops.
#pragma once

#include "../common/widths.h"

namespace jaxpool {

struct Job;

// Says which row each link touches at one of its two ends, in an array of `rows` rows. The loops
// skip a link whose row is out of range, and call it padding.
struct End {
  int64_t rows;
  // With `by_offsets`, where each row's links start. Otherwise each link's row, or null if link i
  // touches row i.
  const int32_t* marks;
  bool by_offsets;
};

// `count` links in each example, from rows of shape [batch, from.rows, heads, width] to rows of
// shape [batch, to.rows, heads, width]. The weights, results and other float arrays are float32
// whatever the type of `source`, except that they are float64 if `source` is.
struct Links {
  int64_t batch, count, heads, width;
  End from, to;
  // The element type of `source`.
  Type type;
  const void* source;
  // Each of these has the shape [batch, count, heads], or is null. Where a link's guard is 0, any
  // huge value or NaN in its row is read as 0, so that a weight of 0 gives 0 and not NaN.
  const void *weights, *guards;
  // These are null except in a variance's gradient, whose links lead from the groups to the input's
  // rows. `values` is that input, and `means` and `scales` have one row for each group. A link's
  // weight, for each feature, is then (values[to] - means[from]) / 2 * scales[from].
  const void *values, *means, *scales;

  int64_t features() const { return heads * width; }
};

// Where a summary's results go. Those that are not wanted are null.
struct Summary {
  float *sum, *mean, *var, *std, *max, *min;
  // The exact mean minus its rounding to float32.
  float* residual;
  int32_t *argmax, *argmin;
  double ddof, eps;
};

// Sums the weighted rows that are linked to each row of `target`.
Job FoldJob(const Links&, void* target);
// For each link and head, the dot product of the link's two rows: one in the source, and one in
// `pooled`.
Job DotJob(const Links&, const void* pooled, void* dots);
Job SummaryJob(const Links&, const Summary&);

// `ScatterJob` adds each row straight to its group, without sorting the links (scatter.cc).
// `ShouldScatter` says whether that is the quicker way.
bool ShouldScatter(const Links&);
Job ScatterJob(const Links&, const Operands&, bool zeroes_empty = true);

// One link: its index among its example's links, and the source row that it reads.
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

  // Where each target row's links start in the list. If it is null, row i has just link i.
  const int32_t* bounds;
  // The links, sorted by their target row. It is null if they were in that order already.
  const Link* sorted;
  // Each link's source row, for when `sorted` is null. If this is null too, link i reads row i.
  const int32_t* from;
  int64_t size;
};

// The loops take a target row's links in chunks of this many, and prefetch this many links ahead.
constexpr int kChunkLinks = 16;

// `Spill` moves a row's running total into a wider type, so that its rounding error stops growing.
// See spills.h.
class Spills;
void Spill(Spills&, int64_t row);

// One call of the scattering loop: the range of links that it adds, unsorted, and the arrays that
// it adds them to.
struct Scatter {
  Range links;
  void* target;
  // Each group's number of rows, for a mean, and its winners. Either may be null.
  int32_t *counts, *winners;
};
// The scattering loop prefetches the rows of the link that is this many links ahead.
constexpr int64_t kScatterAhead = 16;
// A running total is spilled after about this many additions.
constexpr int kSpillAfter = 128;

// The inner loops, for one type. Each takes `Links` of one example.
struct LinkLoops {
  int64_t lanes;
  void (*fold)(const Links&, const LinkList&, Range rows, void* target, Spills&);
  void (*dot)(const Links&, Range links, const void* pooled, void* dots);
  // This is null for float64. `state` is scratch of kSummaryBytes * (features + 16) bytes. The 16
  // spare features leave room for the last vectors, which may reach past a row's end.
  void (*summarise)(const Links&, const LinkList&, Range rows, const Summary&, void* state);

  // The rest are the steps of scatter.cc, and loops/link_scatters.h describes each. They are null
  // for the 16-bit types, which cannot hold a running total accurately.
  bool (*scatter)(const Links&, Mode, const Scatter&);
  void (*merge)(Mode, const Scatter& into, const Scatter& later, int64_t results);
  void (*divide)(const Links&, Mode, const Scatter&);
  void (*zero_identities)(Mode, const Scatter&, int64_t results);
};
// The scratch that a summary needs for each feature, to carry its state from one chunk to the next.
constexpr int kSummaryBytes = 96;

}  // namespace jaxpool
