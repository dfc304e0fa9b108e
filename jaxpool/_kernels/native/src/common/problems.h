// What the kernels are asked to do, once handlers.cc has checked it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace jaxpool {

enum class Type { kF32, kF64, kBF16, kF16, kS8, kU8 };
enum class Step { kTotal, kSpread, kExtreme, kExtremeAndWinner, kRoute };
enum class Mode { kMax, kMin, kSum, kMean, kSqrt, kFirst, kLast };
constexpr bool Selects(Mode mode) { return mode == Mode::kMax || mode == Mode::kMin; }
enum class Boundary { kNone, kWrap, kReflect, kSymmetric, kEdge };

// Bytes or float32. Each serves `sharing` elements in a row: one, or at least a vector of them.
struct Weights {
  const void* data;  // or null
  bool is_mask;
  int64_t sharing;
  uint64_t reciprocal;  // of that, times 2^64 and rounded up
};

// What a window's sum of float32 gives in its place.
//
// A variance's gradient takes two jobs. The first writes each window's slopes. The second adds up
// those of the windows over each element, to give the gradient by the element or by its weight.
struct Moment {
  enum Name { kNone, kMean, kVariance, kDeviation } name;
  enum Gradient { kNoGradient, kSlopes, kOfSlopes } gradient;
  bool by_weights;  // a gradient is by those, and not by the elements
  const float* elements;
  Weights weights;
  double ddof, eps;
  int64_t power;  // if not 0, a mean is the generalised one, of elements that are at least `eps`
  // Planes of `results` numbers: the result's derivative by the sum of squares about the mean, the
  // mean, and if it is centred the variance.
  const double* slopes;
  int64_t results;

  // Whether a gradient's sums need a centre. Without weights they do not: unless a window's
  // elements are equal, they differ by far more than a float64 rounds.
  bool is_centred() const { return weights.data && !weights.is_mask; }
  int64_t slope_planes() const { return 2 + is_centred(); }
  int64_t target_planes() const {
    return gradient == kSlopes ? slope_planes() : 1;
  }
};

struct Operands {
  Step step;
  Mode mode;
  Type type;  // of `source`; also of `target`, except that bytes sum to int32
  const void* source;
  void* target;
  void* winner;
  int winner_bytes;  // 0 if there are none
  bool streams;      // the target is too large to stay in cache, and its pixels are whole lines
  Moment moment;
  Weights mask;  // of a max or min over windows: the elements that are present

  bool backward() const { return step == Step::kSpread || step == Step::kRoute; }
};

struct Axis {
  int64_t size, out, window, stride, dilation, low, stop;
  int64_t count_begin, count_end;  // the taps that a mean counts
  int64_t shift, field;            // this axis's bits in a winner
  bool adaptive;                   // bins from floor to ceil rather than windows
  bool binomial;                   // the taps of a sum have binomial weights
  Boundary boundary;               // if there is one, all the taps that count are elements

  int64_t extent() const { return (window - 1) * dilation + 1; }
  bool is_identity() const {
    return window == 1 && stride == 1 && low == 0 && out == size && stop == size;
  }
};

// [batch, depth, height, width, channels]
struct Windows {
  int64_t batch, channels;
  Axis depth, height, width;
  double divisor;         // 0: each window's count
  std::string footprint;  // '1' for each tap that is read, in row-major order; if empty, all are
};

// The two elements of each window that a quantile lies between. A key is an integer that sorts as its element does.
struct Quantiles {
  static constexpr int32_t kAbsent = INT32_MIN, kNaN = INT32_MAX;

  static constexpr int64_t kScale = 10'000'000'000'000'000;  // as in _core/ranks.py

  int64_t quantile;  // from 0 to kScale
  const int32_t* keys;
  int32_t* middles[2];
  int32_t* winners[2];  // the first taps that hold those keys, or -1; null if they are not wanted
};

// [batch, rows, features] to [batch, groups, features]
struct Segments {
  int64_t batch, rows, groups, features;
  bool by_offsets;
  bool zeroes_empty;  // if not, an empty group's max is -inf and its min is inf
  const int32_t* ids_or_offsets;
};

// [batch, rows, features] to [batch, slots, features]
struct Placement {
  int64_t batch, rows, slots, features;
  const int32_t* indices;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// How far ahead to prefetch, at least.
constexpr int64_t kAheadBytes = 4 << 10;

// `b` is positive. Many x86 CPUs divide 32 bits several times faster than 64.
inline int64_t FloorDiv(int64_t a, int64_t b) {
  if (b == 1) return a;
  if ((a | b) >> 32 == 0) return static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  return a / b - (a % b < 0);
}
inline int64_t CeilDiv(int64_t a, int64_t b) { return FloorDiv(a + b - 1, b); }
inline int64_t RoundUp(int64_t a, int64_t unit) { return CeilDiv(a, unit) * unit; }

}  // namespace jaxpool
