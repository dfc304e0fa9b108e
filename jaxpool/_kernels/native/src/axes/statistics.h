// The variance and the sum of exponentials of a whole axis, with any weights. This is the boundary
// between their handler, their plan and their inner loops.
#pragma once

#include "../common/jobs.h"

namespace jaxpool {

// Pooling of the middle axis, from [examples, rows, features] to [examples, features], in float32.
struct WholeAxis {
  int64_t examples, rows, features;
  const float* source;
  // The weights have the shape [sets, rows], or [sets, rows, features] if `weighs_each_feature`.
  // They are null if there are none. An element of weight 0 is ignored, even if it is NaN.
  const float* weights;
  bool weighs_each_feature;
  const int32_t* sets;  // which set of weights each example uses, so that examples can share one
};

// Writes four arrays of shape [examples, features]: the variance or its root, the mean, the error
// of rounding that mean to float32, and the total weight.
Job VarianceJob(const WholeAxis&, bool takes_root, double ddof, double eps, float* target);
// Writes two arrays of shape [examples, features]: the largest element, and the weighted sum of
// exp(element - largest).
Job ExponentialsJob(const WholeAxis&, float* target);

// The loops take this many neighbouring columns at a time, called a strip. That is one cache line
// of float32.
constexpr int64_t kStripColumns = 16;
constexpr int kMostBlockRows = 64;

// `count` rows of `columns` elements that the loops read together, one strip of columns after
// another. The last strip is moved back to end with the row, and so may overlap the one before it.
// Each strip has totals of its own, so a shared column goes into two totals, of which the caller
// uses one.
struct RowBlock {
  int count;
  int64_t columns;
  // Whether each entry of `weights` points to a weight for every column. If not, it points to one
  // weight for the whole row, which is never 0.
  bool weighs_each_column;
  const float *rows[kMostBlockRows], *weights[kMostBlockRows];
};

struct AxisLoops {
  // For each column of each strip, adds the block's weights to `masses`, its weighted offsets from
  // `centres` to `offsets`, and the weighted squares of those offsets to `squares`.
  void (*add_offsets)(const RowBlock&, const double* centres, double* masses, double* offsets,
                      double* squares);
  // Raises each column's entry in `peaks` to the column's largest element, if that is larger. NaN
  // and elements of weight 0 are skipped.
  void (*raise_peaks)(const RowBlock&, float* peaks);
  // Overwrites each column's entry in `sums` with its weighted sum of exp(element - shift).
  void (*sum_exponentials)(const RowBlock&, const float* shifts, float* sums);
  // Returns the index of the first of `count` weights that has the largest magnitude.
  int64_t (*find_heaviest)(const float* weights, int64_t count);
};

}  // namespace jaxpool
