// The variance and the sum of exponentials of a whole axis, with any weights. This is the boundary
// between their handler, their plan and their inner loops.
#pragma once

#include "../common/jobs.h"

namespace jaxpool {

// From [examples, rows, features] to [examples, features], all float32.
struct WholeAxis {
  int64_t examples, rows, features;
  const float* source;
  // [sets, rows], or [sets, rows, features] if `weighs_each_feature`; or null. An element of weight
  // 0 may hold anything.
  const float* weights;
  bool weighs_each_feature;
  const int32_t* sets;  // which set of weights each example uses, so that examples can share one
};

// Writes four planes: the variance or its root, the mean, what its rounding left out, and the total
// weight.
Job VarianceJob(const WholeAxis&, bool takes_root, double ddof, double eps, float* target);
// Writes two planes: the largest element, and the weighted sum of exp(element - largest).
Job ExponentialsJob(const WholeAxis&, float* target);

// The loops take this many neighbouring columns at a time, which is one cache line.
constexpr int64_t kStripColumns = 16;
constexpr int kMostBlockRows = 64;

// Rows that the loops read together, one strip of columns after another. The last strip ends with
// the row, and so may overlap the one before it. Each strip has its own place in the loops' arrays.
struct RowBlock {
  int count;
  int64_t columns;
  bool weighs_each_column;  // if not, each row's `weights` points to one number, which is not 0
  const float *rows[kMostBlockRows], *weights[kMostBlockRows];
};

struct AxisLoops {
  // Adds up the weights, the weighted offsets from `centres`, and their weighted squares.
  void (*add_offsets)(const RowBlock&, const double* centres, double* masses, double* offsets,
                      double* squares);
  void (*raise_peaks)(const RowBlock&, float* peaks);
  // Writes the block's own weighted sums of exp(element - shift).
  void (*sum_exponentials)(const RowBlock&, const float* shifts, float* sums);
  // The first place at which `count` weights have their largest magnitude.
  int64_t (*find_heaviest)(const float* weights, int64_t count);
};

}  // namespace jaxpool
