// The loops that put one row in each lane, and take it out again; and those that part strides.
#pragma once

#include <utility>

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// Interleaves runs of kUnit lanes from the low or high half of every kSpan lanes of a and b.
template <int kUnit, int kSpan, int kHigh, class V, size_t... I>
INLINE V Zip(V a, V b, std::index_sequence<I...>) {
#define JAXPOOL_SOURCE_LANE                                                              \
  (I / kSpan * kSpan + kHigh * kSpan / 2 + I % kSpan / (2 * kUnit) * kUnit + I % kUnit + \
   I / kUnit % 2 * sizeof...(I))
#ifdef __clang__
  return __builtin_shufflevector(a, b, JAXPOOL_SOURCE_LANE...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){JAXPOOL_SOURCE_LANE...});
#endif
}

// Transposes the square of kSpan / kUnit vectors that lie kUnit apart, by perfect shuffles.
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

// Within 128-bit blocks first, where a zip is one instruction; then the blocks themselves.
template <class I>
NOINLINE void TransposeSquare(const I* from, int64_t from_step, I* to) {
  constexpr int N = kLanes<I>, kBlock = 16 / sizeof(I);
  Vec<I, N> vectors[N];
  UNROLL for (int i = 0; i < N; ++i) vectors[i] = Load<I, N>(from + i * from_step);
  UNROLL for (int i = 0; i < N; i += kBlock) Shuffle<1, kBlock, N>(vectors + i);
  UNROLL for (int i = 0; i < kBlock; ++i) Shuffle<kBlock, N, N>(vectors + i);
  UNROLL for (int i = 0; i < N; ++i) Write(to + i * N, vectors[i]);
}

template <class I, int kPlanes>
INLINE void TransposeStates(Scratch from, int64_t source, int64_t step, Scratch to,
                            int64_t target) {
  UNROLL for (int plane = 0; plane < kPlanes; ++plane) {
    TransposeSquare(from.Plane<I>(plane) + source, step, to.Plane<I>(plane) + target);
  }
}

template <class I, int kPlanes>
void TransposeLines(Scratch lines, int64_t pitch, Scratch vectors) {
  for (int64_t at = 0; at < pitch; at += kLanes<I>) {
    TransposeStates<I, kPlanes>(lines, at, pitch, vectors, at * kLanes<I>);
  }
}

template <int kOdd, class V, size_t... I>
INLINE V EverySecond(V a, V b, std::index_sequence<I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * I + kOdd)...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){(2 * I + kOdd)...});
#endif
}

template <class I, int kPlanes>
void Deal(Scratch scratch, int64_t from, int64_t to, int64_t count) {
  constexpr int N = kLanes<I>;
  for (int plane = 0; plane < kPlanes; ++plane) {
    I* const array = scratch.Plane<I>(plane);
    for (int64_t at = 0; at < count / 2; at += N) {
      const auto a = Load<I, N>(array + from + 2 * at), b = Load<I, N>(array + from + 2 * at + N);
      Write(array + to + at, EverySecond<0>(a, b, std::make_index_sequence<N>()));
      Write(array + to + count / 2 + at, EverySecond<1>(a, b, std::make_index_sequence<N>()));
    }
  }
}

template <class I, int kPlanes>
void Interleave(Scratch scratch, int64_t from, int64_t to, int64_t count) {
  constexpr int N = kLanes<I>;
  for (int plane = 0; plane < kPlanes; ++plane) {
    I* const array = scratch.Plane<I>(plane);
    for (int64_t at = 0; at < count / 2; at += N) {
      const auto a = Load<I, N>(array + from + at), b = Load<I, N>(array + from + count / 2 + at);
      Write(array + to + 2 * at, Zip<1, N, 0>(a, b, std::make_index_sequence<N>()));
      Write(array + to + 2 * at + N, Zip<1, N, 1>(a, b, std::make_index_sequence<N>()));
    }
  }
}

template <class Fold, class Target>
void WriteLaneRows(const Operands& operands, Scratch scratch, const LaneRows& given_rows) {
  using I = IntLike<typename Fold::Lane>;
  constexpr int N = kLanes<I>;
  const Target target(operands, {});
  const LaneRows rows = given_rows;
  if constexpr (N == 1) {
    const InScratch<Fold> states(operands, scratch);
    for (int64_t lane = 0; lane < rows.count; ++lane) {
      for (int64_t at = 0; at < rows.length; ++at) {
        target.Put(rows.to + lane * rows.to_step + at, states.Get(at * rows.lanes + lane));
      }
    }
  } else {
    alignas(64) I planes[Fold::kPlanes * N * N];
    const InScratch<Fold> square(operands, {planes, N * N});
    for (int64_t next = 0; next < rows.length; next += N) {
      const int64_t at = std::min(next, rows.length - N);
      // Short rows come here from vectors that are wider than these.
      for (int64_t first = 0; first < rows.count; first += N) {
        const int64_t from = at * rows.lanes + first;
        TransposeStates<I, Fold::kPlanes>(scratch, from, rows.lanes, {planes, N * N}, 0);
        for (int64_t lane = 0; lane < std::min<int64_t>(N, rows.count - first); ++lane) {
          const int64_t to = rows.to + (first + lane) * rows.to_step + at;
          target.template WillPut<1>(to + rows.to_ahead);
          target.Put(to, square.Get(lane * N));
        }
      }
    }
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH
