// What the loops over links share: blocks of vectors in a row, guards, and chunks of rows.
#pragma once

#include "../links.h"
#include "../../common/loops/simd.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

template <class T>
using Lane = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class A>
using Lanes = Vec<A, kLanes<A>>;

// Whether T is used often enough to get extra, specialised loops, which lengthen the build.
template <class T>
constexpr bool kIsCommon = kSpecialised && std::is_same_v<T, float>;

#define EACH_OF(count, ...) \
  UNROLL for (int k = 0; k < (count); ++k) { __VA_ARGS__; }

// Chooses how many vectors of N lanes to take at a time from rows of `length` elements: 1, 2 or 4.
// It calls `run` with that number as a compile-time constant.
template <int N, class Run>
INLINE void WithBlock(int64_t length, Run run) {
  if (length <= N) return run(std::integral_constant<int, 1>());
  if (length <= 2 * N) return run(std::integral_constant<int, 2>());
  run(std::integral_constant<int, 4>());
}

// Replaces NaN, infinities and values whose square could overflow by 0. It is applied where a
// link's guard is 0, so that multiplying by a weight of 0 gives 0 and not NaN.
template <class V>
INLINE V Guarded(V values) {
  using A = std::decay_t<decltype(values[0])>;
  constexpr A kModerate = sizeof(A) == 4 ? 0x1p63 : 0x1p511;
  return (values < kModerate) & (values > -kModerate) ? values : V{};
}

// Whether a later value, `challenger`, replaces `holder` as the max, or without kLargest as the
// min. NaN beats any number, and in a tie, even of two NaNs, the holder stays.
template <bool kLargest, class V>
INLINE auto Beats(V challenger, V holder) {
  return ~(kLargest ? challenger <= holder : challenger >= holder) & (holder == holder);
}

// Up to kChunkLinks links of one target row, with padding left out. For each link, `numbers` holds
// its index, `rows` the offset of its row in the source, and `ahead` the offset of a later link's
// row, to prefetch.
struct Chunk {
  INLINE Chunk(const Links& links, const LinkList& list, int64_t begin, int64_t end) {
    const int64_t features = links.features(), last = list.size - 1;
    const uint32_t rows_in_source = links.from.rows;
    int count = 0;
    for (int64_t place = begin; place < std::min(end, begin + kChunkLinks); ++place) {
      const Link link = list.At(place), soon = list.At(std::min(place + kChunkLinks, last));
      numbers[count] = link.number;
      rows[count] = static_cast<uint32_t>(link.from) * features;
      ahead[count] = static_cast<uint32_t>(soon.from) * features;
      if (list.sorted && links.weights) {
        // Sorted links read their weights out of order, so those are prefetched too.
        const int64_t bytes = soon.number * links.heads * (links.type == Type::kF64 ? 8 : 4);
        Prefetch<1, false>(links.weights, bytes), Prefetch<1, false>(links.guards, bytes);
      }
      count += static_cast<uint32_t>(link.from) < rows_in_source;
    }
    size = count;
  }

  int size;
  int32_t numbers[kChunkLinks];
  int64_t rows[kChunkLinks], ahead[kChunkLinks];
};

// Prefetches part of a row. A padding link may name any row, but a prefetch of a bad address is
// safe.
template <int kElements, class T>
INLINE void WillRead(const T* from, int64_t offset) {
  Prefetch<kElements * sizeof(T), false>(from, static_cast<uint64_t>(offset) * sizeof(T));
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
