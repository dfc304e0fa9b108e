// Shuffles of lanes, and the loops that separate a row's even elements from its odd ones and
// interleave them again. After that, windows with a stride of 2 can be read with whole vectors.
#pragma once

#include <utility>

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// Interleaves half of `a` with half of `b`, taking kUnit lanes from each in turn. The vectors are
// treated as separate parts of kSpan lanes. Each part of the result comes from the low halves of
// that part of `a` and `b`, or with kHigh from the high halves.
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

// The even lanes of `a` and then those of `b`, or with kOdd their odd lanes.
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

}  // namespace jaxpool::JAXPOOL_WIDTH
