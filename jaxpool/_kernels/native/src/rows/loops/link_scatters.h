// The loop that takes rows in the order in which they lie in memory. It adds each to its group's
// result, or for a max or a min compares it with that result. ../scatter.cc says when this loop is
// used, and why.
#pragma once

#include "linked_rows.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

// The loop prefetches the rows of the link that is this many links ahead.
constexpr int64_t kScatterAhead = 32;

enum class Update { kSum, kWeightedSum, kMax, kMin, kExtremeAndWinner };

// The larger or the smaller of a new value and the one held so far. A tie keeps the held one, and a
// NaN in either gives NaN.
template <bool kLargest, class V>
INLINE V Extreme(V value, V held) {
  const V better = kLargest ? Larger(value, held) : value < held ? value : held;
  return value != value ? value : better;
}

// Updates the results with the links in `s`, K vectors of features at a time. With kGathers each
// link names its source row, and without it link i reads row i.
template <class A, int K, Update kUpdate, bool kGathers = false>
NOINLINE void ScatterRows(const Links& links, Mode mode, const Scatter& s) {
  constexpr int N = kLanes<A>;
  // Whether a row is exactly K vectors long, so that its width is known when compiling.
  constexpr bool kFits = K == 1 || (N == 1 && K < 4);
  const int64_t width = kFits ? K * N : links.width, groups = links.to.rows;
  const int32_t *const ids = links.to.marks, *const rows = links.from.marks;
  const A* const weights = static_cast<const A*>(links.weights);
  const A* const guards = static_cast<const A*>(links.guards);
  const A sign = mode == Mode::kMax ? 1 : -1;
  // The look-ahead is shortened near the last link, so that no id is read past the end of its
  // array.
  const int64_t ahead = std::min(kScatterAhead, links.count - s.links.end);
  for (int64_t begin = 0, end; begin < width; begin = end) {
    // A row's features are cut into blocks of up to K vectors. Blocks must not overlap, or their
    // shared features would be added twice. The last block must also be at least one vector long,
    // so the one before it ends early if need be.
    end = width - begin <= K * N ? width : std::min(begin + K * N, width - N);
    const A* const source = static_cast<const A*>(links.source) + begin;
    A* const target = static_cast<A*>(s.target) + begin;
    int32_t* const counts = begin == 0 ? s.counts : nullptr;
    int64_t at[K];
    EACH_OF(K, at[k] = kFits || k == 0 ? k : std::min<int64_t>(k * N, end - begin - N));
    for (int64_t link = s.links.begin, stop = s.links.end; link < stop; ++link) {
      const int64_t to = static_cast<uint32_t>(ids[link]);
      const int64_t number = kGathers ? static_cast<uint32_t>(rows[link]) : link;
      if (N > 1) WillRead<K * N>(target, ids[link + ahead] * width);
      if (kGathers || K * N > 4)
        WillRead<K * N>(source, (kGathers ? rows[link + ahead] : link + kScatterAhead) * width);
      if (UNLIKELY(to >= groups || (kGathers && number >= links.from.rows))) continue;
      if (kUpdate == Update::kSum && counts) ++counts[to];
      if (kUpdate > Update::kWeightedSum && counts) counts[to] = 1;
      A* const row = target + to * width;
      const A* const from = source + number * width;
      Lanes<A> held[K], values[K];
      EACH_OF(K, held[k] = Load<A, N>(row + at[k]), values[k] = Load<A, N>(from + at[k]));
      if constexpr (kUpdate == Update::kMax || kUpdate == Update::kMin) {
        EACH_OF(K, Store<N>(row + at[k], Extreme<kUpdate == Update::kMax>(values[k], held[k])));
      } else if constexpr (kUpdate == Update::kExtremeAndWinner) {
        using Numbers = Vec<int32_t, N>;
        int32_t* const winners = s.winners + to * width + begin;
        // Winners start at -1, so this is all ones for a group's first row, which must win even if
        // it equals the starting value of -inf or inf.
        const IntLike<A> is_first = winners[0] >> 31;
        UNROLL for (int k = 0; k < K; ++k) {
          const auto wins = Beats<true>(sign * values[k], sign * held[k]) | is_first;
          Write(row + at[k], wins ? values[k] : held[k]);
          const Numbers won = __builtin_convertvector(wins, Numbers);
          Write(winners + at[k],
                (won & static_cast<int32_t>(link)) | (~won & Read<Numbers>(winners + at[k])));
        }
      } else {
        if constexpr (kUpdate == Update::kWeightedSum) {
          if (UNLIKELY(guards[link] == 0)) EACH_OF(K, values[k] = Guarded(values[k]));
          EACH_OF(K, values[k] *= weights[link]);
        }
        EACH_OF(K, Store<N>(row + at[k], held[k] + values[k]));
      }
    }
  }
}

template <class A>
void ScatterAll(const Links& links, Mode mode, const Scatter& scatter) {
  const auto run = [&](auto block) {
    constexpr int K = decltype(block)::value;
    (scatter.winners      ? ScatterRows<A, K, Update::kExtremeAndWinner>
     : mode == Mode::kMax ? ScatterRows<A, K, Update::kMax>
     : mode == Mode::kMin ? ScatterRows<A, K, Update::kMin>
     : links.from.marks   ? links.weights ? ScatterRows<A, K, Update::kWeightedSum, true>
                                          : ScatterRows<A, K, Update::kSum, true>
     : links.weights      ? ScatterRows<A, K, Update::kWeightedSum>
                          : ScatterRows<A, K, Update::kSum>)(links, mode, scatter);
  };
  // Rows of three, such as points and colours, are common enough for their own loop.
  if (kLanes<A> == 1 && links.width == 3)
    return run(std::integral_constant<int, kLanes<A> == 1 ? 3 : 1>());
  WithBlock<kLanes<A>>(links.width, run);
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
