// The inner loops of a whole axis's variance and sum of exponentials.
//
// A strip is 16 neighbouring columns, which is K vectors. Each loop goes down all the rows of a
// block for one strip at a time, so that the strip's totals stay in registers.
//
// kEach is the block's `weighs_each_column`: with it every element has its own weight, and without
// it every row has one.
#include "../statistics.h"

#include "../../common/loops/simd.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

using Floats = Vec<float, kLanes<float>>;
using Doubles = Vec<double, kLanes<double>>;

#define EACH_VECTOR(count, ...) \
  UNROLL for (int k = 0; k < (count); ++k) { __VA_ARGS__; }

// Calls `visit(column, place)` for each strip, with its first column in the rows and the index of
// its first total in the arrays of totals.
template <class Visit>
INLINE void ForEachStrip(const RowBlock& block, Visit visit) {
  for (int64_t place = 0; place < block.columns; place += kStripColumns) {
    visit(std::min(place, block.columns - kStripColumns), place);
  }
}

// The address of a row's strip. It also prefetches the memory one block further on, since a block
// is read down its columns, an order that the processor's own prefetching cannot follow.
INLINE const float* RowAt(const RowBlock& block, int row, int64_t column) {
  Prefetch<64, false>(block.rows[row] + column, block.count * block.columns * sizeof(float));
  return block.rows[row] + column;
}

// For each column, adds the block's weights to `masses`, its weighted offsets from `centres` to
// `offsets`, and the weighted squares of those offsets to `squares`. An element of weight 0 adds
// nothing, even if it is NaN.
template <bool kEach>
void AddOffsets(const RowBlock& block, const double* centres, double* masses, double* offsets,
                double* squares) {
  constexpr int N = kLanes<double>, K = kStripColumns / N;
  ForEachStrip(block, [&](int64_t column, int64_t place) INLINE_LAMBDA {
    Doubles mass[K] = {}, first[K] = {}, second[K] = {};
    for (int row = 0; row < block.count; ++row) {
      const float* const from = RowAt(block, row, column);
      Doubles weight = Splat<double, N>(*block.weights[row]);
      if constexpr (!kEach) mass[0] += weight;
      UNROLL for (int k = 0; k < K; ++k) {
        Doubles offset = Load<double, N>(from + k * N) - Load<double, N>(centres + place + k * N);
        if constexpr (kEach) {
          weight = Load<double, N>(block.weights[row] + column + k * N);
          mass[k] += weight;
          offset = weight == 0 ? Doubles{} : offset;
        }
        const Doubles weighted = weight * offset;
        first[k] += weighted;
        second[k] += weighted * offset;
      }
    }
    const auto add = [&](double* totals, int k, Doubles more) INLINE_LAMBDA {
      Store<N>(totals + place + k * N, Load<double, N>(totals + place + k * N) + more);
    };
    EACH_VECTOR(K, add(masses, k, mass[kEach ? k : 0]));
    EACH_VECTOR(K, add(offsets, k, first[k]), add(squares, k, second[k]));
  });
}

// Raises each column's entry in `peaks` to its largest element in the block, leaving out elements
// of weight 0. NaN is skipped here, but still reaches the result through the sum of exponentials.
template <bool kEach>
void RaisePeaks(const RowBlock& block, float* peaks) {
  constexpr int N = kLanes<float>, K = kStripColumns / N;
  ForEachStrip(block, [&](int64_t column, int64_t place) INLINE_LAMBDA {
    Floats peak[K];
    EACH_VECTOR(K, peak[k] = Load<float, N>(peaks + place + k * N));
    for (int row = 0; row < block.count; ++row) {
      const float* const from = RowAt(block, row, column);
      UNROLL for (int k = 0; k < K; ++k) {
        Floats value = Load<float, N>(from + k * N);
        if constexpr (kEach) {
          const Floats weight = Load<float, N>(block.weights[row] + column + k * N);
          value = weight == 0 ? Splat<float, N>(-__builtin_inff()) : value;
        }
        peak[k] = Larger(value, peak[k]);
      }
    }
    EACH_VECTOR(K, Store<N>(peaks + place + k * N, peak[k]));
  });
}

// exp(power) for powers of at most 0, with an error about as large as rounding the power to float32
// causes. A result too small for a normal float is 0, as for a power of -inf, and NaN stays NaN. A
// positive power is taken as 0 and gives 1. The only one that occurs is +inf, from an element of
// +inf.
//
// The result is 2^(power * log2(e)), and that exponent is split into the nearest integer and a
// `rest` between -0.5 and 0.5. A Taylor polynomial gives 2^rest, and the integer is shifted
// straight into a float's exponent bits.
INLINE Floats Exponential(Floats power) {
  using Bits = Vec<uint32_t, kLanes<float>>;
  constexpr float kLeast = -87.3f, kLog2E = 1.44269504f, kLn2 = 0.693147181f;
  // Adding this constant rounds a float to a whole number, which ends up in its low bits. The 127
  // is the bias that a float's exponent needs.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Floats bounded = Floats{} < power ? Floats{} : power;
  const Floats rounded = bounded * kLog2E + kRounder;
  const Floats rest = bounded * kLog2E - (rounded - kRounder);
  constexpr float k2 = kLn2 * kLn2 / 2, k3 = k2 * kLn2 / 3, k4 = k3 * kLn2 / 4;
  constexpr float k5 = k4 * kLn2 / 5, k6 = k5 * kLn2 / 6;
  const Floats series =
      (((((rest * k6 + k5) * rest + k4) * rest + k3) * rest + k2) * rest + kLn2) * rest + 1;
  return power < kLeast ? Floats{} : series * (Floats)((Bits)rounded << 23);
}

// Overwrites each column's entry in `sums` with the block's weighted sum of exp(element - shift).
// An element of weight 0 adds nothing, even if it is NaN.
template <bool kEach>
void SumExponentials(const RowBlock& block, const float* shifts, float* sums) {
  constexpr int N = kLanes<float>, K = kStripColumns / N;
  ForEachStrip(block, [&](int64_t column, int64_t place) INLINE_LAMBDA {
    Floats total[K] = {};
    for (int row = 0; row < block.count; ++row) {
      UNROLL for (int k = 0; k < K; ++k) {
        const Floats value = Load<float, N>(block.rows[row] + column + k * N);
        const Floats term = Exponential(value - Load<float, N>(shifts + place + k * N));
        if constexpr (kEach) {
          const Floats weight = Load<float, N>(block.weights[row] + column + k * N);
          total[k] += weight == 0 ? Floats{} : weight * term;
        } else {
          total[k] += *block.weights[row] * term;
        }
      }
    }
    EACH_VECTOR(K, Store<N>(sums + place + k * N, total[k]));
  });
}

// The index of the first weight that has the largest magnitude. One pass finds that magnitude, and
// a second finds where it is.
int64_t FindHeaviest(const float* weights, int64_t count) {
  constexpr int N = kLanes<float>;
  Floats largest{};
  int64_t at = 0;
  for (; at + N <= count; at += N) {
    const Floats weight = Load<float, N>(weights + at);
    largest = Larger(Larger(weight, -weight), largest);
  }
  float heaviest = 0;
  for (int lane = 0; lane < N; ++lane) heaviest = std::max<float>(heaviest, largest[lane]);
  for (; at < count; ++at) heaviest = std::max(heaviest, __builtin_fabsf(weights[at]));
  for (at = 0; at + N <= count; at += N) {
    const Floats weight = Load<float, N>(weights + at);
    // A true comparison sets all of a lane's bits, which reads as NaN. So `HasNaN` tells quickly
    // whether any lane holds the heaviest weight.
    if (HasNaN((Floats)(Larger(weight, -weight) == heaviest))) break;
  }
  while (at < count - 1 && __builtin_fabsf(weights[at]) != heaviest) ++at;
  return std::min(at, count - 1);
}

}  // namespace

const AxisLoops& AxisLoopsFor(bool weighs_each_column) {
  static constexpr AxisLoops kLoops[] = {
      {AddOffsets<false>, RaisePeaks<false>, SumExponentials<false>, FindHeaviest},
      {AddOffsets<true>, RaisePeaks<true>, SumExponentials<true>, FindHeaviest}};
  return kLoops[weighs_each_column];
}

}  // namespace jaxpool::JAXPOOL_WIDTH
