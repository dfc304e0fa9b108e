// Transposes lines of memory into the lanes of vectors, and back, so that arrays with few channels
// can fill vectors. It transposes small squares in registers, since moving single elements would
// cost more than the pooling that follows.
#include "shuffles.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

// Transposes a square matrix that is held in vectors. Its entries are runs of kUnit lanes, and its
// rows are `vectors[0]`, `vectors[kUnit]`, `vectors[2 * kUnit]` and so on. Each kSpan lanes of
// those vectors are a separate matrix. The method is to interleave the first half of the rows with
// the second half, log2(rows) times.
template <int kUnit, int kSpan, int N, class V>
INLINE void Shuffle(V* vectors) {
  constexpr int kCount = kSpan / kUnit;
  if constexpr (kCount > 1) {
    UNROLL for (int round = 1; round < kCount; round *= 2) {
      V next[kCount];
      UNROLL for (int i = 0; i < kCount / 2; ++i) {
        const V a = vectors[i * kUnit], b = vectors[(i + kCount / 2) * kUnit];
        next[2 * i] = Zip<kUnit, kSpan, 0>(a, b, std::make_index_sequence<N>());
        next[2 * i + 1] = Zip<kUnit, kSpan, 1>(a, b, std::make_index_sequence<N>());
      }
      UNROLL for (int i = 0; i < kCount; ++i) vectors[i * kUnit] = next[i];
    }
  }
}

// Transposes a square of N by N elements, reading row i at `from(i)` and writing it at `to(i)`. It
// first transposes within each 128-bit part of the vectors, where a shuffle is one instruction, and
// then swaps whole parts between the vectors.
template <class T, int N, class From, class To>
INLINE void Square(From from, To to) {
  constexpr int kBlock = std::min<int>(16 / sizeof(T), N);
  Vec<T, N> vectors[N];
  UNROLL for (int i = 0; i < N; ++i) vectors[i] = Read<Vec<T, N>>(from(i));
  UNROLL for (int i = 0; i < N; i += kBlock) Shuffle<1, kBlock, N>(vectors + i);
  UNROLL for (int i = 0; i < kBlock; ++i) Shuffle<kBlock, N, N>(vectors + i);
  UNROLL for (int i = 0; i < N; ++i) Write(to(i), vectors[i]);
}

// Copies the lines in squares of N by N elements, or in smaller squares if the lines are shorter
// than N. kWrites is `lines.are_written`.
template <class T, bool kWrites, int N = std::clamp<int>(kLanes<T>, 1, kTransposedLines)>
void InSquares(const Lines lines) {
  if constexpr (N > 1) {
    if (lines.length < N) return InSquares<T, kWrites, N / 2>(lines);
  }
  // The lines are copied this many elements at a time, so that the part of the buffer that those
  // elements use stays in the first-level cache until all lines have been through it.
  constexpr int64_t kBlock = 128;
  for (int64_t block = 0; block < lines.length; block += kBlock) {
    const int64_t end = std::min(block + kBlock, lines.length);
    for (int64_t first = 0; first < lines.count; first += N) {
      for (int64_t next = block; next < end; next += N) {
        const int64_t at = std::min(next, lines.length - N);
        T* const array = static_cast<T*>(lines.array) + at;
        T* const square = static_cast<T*>(lines.lanes) + at * lines.count + first;
        const auto line = [&](int i) INLINE_LAMBDA { return array + lines.starts[first + i]; };
        const auto lanes = [&](int i) INLINE_LAMBDA { return square + i * lines.count; };
        if (next % 16 == 0) {
          UNROLL for (int i = 0; i < N; ++i) Prefetch<1, kWrites>(line(i), kBlock * sizeof(T));
        }
        kWrites ? Square<T, N>(lanes, line) : Square<T, N>(line, lanes);
      }
    }
  }
}

template <class T>
void EitherWay(const Lines& lines) {
  lines.are_written ? InSquares<T, true>(lines) : InSquares<T, false>(lines);
}

}  // namespace

void Transpose(const Lines& lines) {
  if (lines.bytes == 1) return EitherWay<int8_t>(lines);
  if (lines.bytes == 2) return EitherWay<int16_t>(lines);
  lines.bytes == 4 ? EitherWay<int32_t>(lines) : EitherWay<int64_t>(lines);
}

}  // namespace jaxpool::JAXPOOL_WIDTH
