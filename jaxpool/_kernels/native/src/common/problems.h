// The descriptions of the problems that the kernels solve. The handlers fill them in and check
// them, so the kernels can trust every size and pointer. docs/native.md has a glossary.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace jaxpool {

enum class Type { kF32, kF64, kBF16, kF16, kS8, kU8 };
// The operation to run. kTotal is a sum or a mean, and kSpread is its gradient. kExtreme is a max
// or a min, kExtremeAndWinner also records which element won, and kRoute is their gradient.
enum class Step { kTotal, kSpread, kExtreme, kExtremeAndWinner, kRoute };
// kSqrt is a sum divided by the square root of the count. kFirst and kLast take a group's first or
// last row.
enum class Mode { kMax, kMin, kSum, kMean, kSqrt, kFirst, kLast };
constexpr bool Selects(Mode mode) { return mode == Mode::kMax || mode == Mode::kMin; }
enum class Boundary { kNone, kWrap, kReflect, kSymmetric, kEdge };

// A mask (bytes) or weights (float32) for the input. Each entry applies to `sharing` consecutive
// elements: either one, or all the channels of a pixel. In the second case there must be enough
// channels to fill a vector.
struct Weights {
  // This is null if there is no mask and there are no weights.
  const void* data;
  bool is_mask;
  int64_t sharing;
  // This is 2^64 / sharing, rounded up. The high 64 bits of its product with an element's index are
  // that index divided by `sharing`, which saves the loops a division.
  uint64_t reciprocal;
};

// Asks the window kernels for a weighted mean, a variance or a standard deviation of float32, in
// place of a plain sum.
//
// A variance's gradient takes two jobs. The first (kSlopes) writes a few numbers for each window,
// its `slopes`. The second (kOfSlopes) makes each element's gradient from the slopes of all the
// windows that hold the element.
struct Moment {
  enum Name { kNone, kMean, kVariance, kDeviation } name;
  enum Gradient { kNoGradient, kSlopes, kOfSlopes } gradient;
  // Whether the gradient is taken with respect to the weights, and not the elements.
  bool by_weights;
  // The input of the forward pass. Only a kOfSlopes job reads it, since its source is the
  // cotangent.
  const float* elements;
  Weights weights;
  double ddof, eps;
  // If this is not 0, the mean is the generalised one: mean(max(x, eps)^power)^(1 / power).
  int64_t power;
  // What the gradient needs of each window, as two or three arrays of `results` numbers each: the
  // derivative of the result with respect to the sum of squared deviations, the mean, and (if
  // `is_centred`) the variance.
  const double* slopes;
  int64_t results;

  // Whether the gradient must add up the windows' means as differences from a nearby value, the
  // centre, to keep its digits. That is so with weights other than a mask: a very light element can
  // put a mean closer to the other elements than float64 resolves. Without such weights, a window's
  // float32 elements are either equal or differ by far more than float64's rounding error.
  bool is_centred() const { return weights.data && !weights.is_mask; }
  int64_t slope_planes() const { return 2 + is_centred(); }
  int64_t target_planes() const { return gradient == kSlopes ? slope_planes() : 1; }
};

struct Operands {
  Step step;
  Mode mode;
  // The element type of `source`. `target` has it too, except that a sum of bytes is int32.
  Type type;
  const void* source;
  void* target;
  void* winner;
  // The size of one entry of `winner`, or 0 if the step has no winners.
  int winner_bytes;
  // Whether to write the target with stores that bypass the cache. That is done for a gradient that
  // is too large to stay in the cache, if each of its pixels covers whole cache lines.
  bool streams;
  Moment moment;
  // For a max or a min over windows, this says which elements count. The others are ignored.
  Weights mask;

  bool backward() const { return step == Step::kSpread || step == Step::kRoute; }
};

// One pooled axis: `size` elements give `out` results. `low` positions of padding come before the
// first element, and elements from `stop` on are cropped.
struct Axis {
  int64_t size, out, window, stride, dilation, low, stop;
  // A mean counts the taps whose positions lie in this range, which may include padding.
  int64_t count_begin, count_end;
  // A winner packs one tap number for each axis. This axis's is `(winner & field) >> shift`.
  int64_t shift, field;
  // Whether result i pools the bin from floor(i * size / out) to ceil((i + 1) * size / out).
  bool adaptive;
  // Whether a sum weighs its taps by binomial coefficients, as `blur_pool` does.
  bool binomial;
  // With a boundary, the positions beyond the ends hold copies of elements, and not padding.
  Boundary boundary;

  int64_t extent() const { return (window - 1) * dilation + 1; }
  bool is_identity() const {
    return window == 1 && stride == 1 && low == 0 && out == size && stop == size;
  }
};

// Pooling over windows of an array of shape [batch, depth, height, width, channels].
struct Windows {
  int64_t batch, channels;
  Axis depth, height, width;
  // What a mean divides by. If this is 0, each window's sum is divided by its own count of taps.
  double divisor;
  std::string footprint;  // '1' for each tap that is read, in row-major order; if empty, all are
};

// Asks for the two elements of each window that a quantile lies between. Elements are given as
// keys: integers that sort in the same order as the elements do.
struct Quantiles {
  static constexpr int32_t kAbsent = INT32_MIN, kNaN = INT32_MAX;

  // A quantile is passed as an integer over this denominator, which must equal SCALE in
  // _core/ranks.py.
  static constexpr int64_t kScale = 10'000'000'000'000'000;

  // The quantile times kScale, as an integer, so that positions in a window are found exactly.
  int64_t quantile;
  const int32_t* keys;
  // For each window, the key just below the quantile and the key just above it.
  int32_t* middles[2];
  // For each of the two `middles`, the first tap that holds its key, or -1 in an empty window. The
  // pointers are null if winners are not wanted.
  int32_t* winners[2];
};

// Pooling of groups of rows, from [batch, rows, features] to [batch, groups, features].
struct Segments {
  int64_t batch, rows, groups, features;
  // Whether `ids_or_offsets` says where each group's rows start. If not, it gives each row's group.
  bool by_offsets;
  // Whether an empty group's max or min is 0. Otherwise its max is -inf, and its min is inf.
  bool zeroes_empty;
  const int32_t* ids_or_offsets;
};

// Unpooling, from [batch, rows, features] to [batch, slots, features]. Each value has an index,
// which names the slot that it moves to.
struct Placement {
  int64_t batch, rows, slots, features;
  const int32_t* indices;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// The loops prefetch memory at least this far ahead of what they are reading.
constexpr int64_t kAheadBytes = 4 << 10;

// Divides by a positive `b`, rounding down. Small operands use a 32-bit division, which many x86
// CPUs run several times faster than a 64-bit one.
inline int64_t FloorDiv(int64_t a, int64_t b) {
  if (b == 1) return a;
  if ((a | b) >> 32 == 0) return static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  return a / b - (a % b < 0);
}
inline int64_t CeilDiv(int64_t a, int64_t b) { return FloorDiv(a + b - 1, b); }
inline int64_t RoundUp(int64_t a, int64_t unit) { return CeilDiv(a, unit) * unit; }

}  // namespace jaxpool
