// Rows, visited in their own order, in blocks of K vectors, of which the last may overlap.
#pragma once

#include "linked_rows.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

constexpr int64_t kScatterAhead = 32;  // links

enum class Update { kSum, kWeightedSum, kExtreme, kExtremeAndWinner };

// As `WithBlock`. Rows of three, such as points and colours, are common enough for their own loop.
template <class A, class Run>
INLINE void WithRowBlock(int64_t width, Run run) {
  if constexpr (kLanes<A> == 1) {
    if (width == 3) return run(std::integral_constant<int, 3>());
  }
  WithBlock<kLanes<A>>(width, run);
}

// Whether K vectors are exactly a row.
template <class A, int K>
constexpr bool kFits = K == 1 || (kLanes<A> == 1 && K < 4);

// `held` stays on a tie, and any NaN stays.
template <class A>
INLINE Lanes<A> Extreme(bool largest, Lanes<A> value, Lanes<A> held) {
  // A choice between single lanes would become a branch, so they go into wider vectors.
  using V = Vec<A, std::max<int>(kLanes<A>, 16 / sizeof(A))>;
  const auto extreme = [&](V own, V other) INLINE_LAMBDA {
    const V better = largest ? Larger(own, other) : own < other ? own : other;
    return own != own ? own : better;
  };
  if constexpr (kLanes<A> == 1) {
    return Lanes<A>{extreme(V{value[0]}, V{held[0]})[0]};
  } else {
    return extreme(value, held);
  }
}

template <class A, int K, Update kUpdate, bool kPlain = false>
NOINLINE void ScatterRows(const Links links, bool largest, const Scatter s) {
  constexpr int N = kLanes<A>;
  using Numbers = Vec<int32_t, N>;
  const int64_t width = kFits<A, K> ? K * N : links.width, last = links.count - 1;
  const A* const source = static_cast<const A*>(links.source);
  A* const target = static_cast<A*>(s.target);
  const A sign = largest ? 1 : -1;
  for (int64_t link = s.links.begin; link < s.links.end; ++link) {
    const int64_t to = static_cast<uint32_t>(links.to.marks[link]);
    const bool gathers = !kPlain && links.from.marks;
    const int64_t from = gathers ? static_cast<uint32_t>(links.from.marks[link]) : link;
    if constexpr (K * N > 1) {
      const int64_t soon = std::min(link + kScatterAhead, last);
      WillRead<1>(target, links.to.marks[soon] * width);
      if (gathers || K * N > 4)
        WillRead<1>(source, (gathers ? links.from.marks[soon] : soon) * width);
    }
    if (UNLIKELY(to >= links.to.rows || (!kPlain && from >= links.from.rows))) continue;
    A* const row = target + to * width;
    const int32_t count = kPlain ? s.ticks[to] += 256 / kCarryAfter : ++s.counts[to];
    for (int64_t begin = 0, end; begin < width; begin = end) {
      // Vectors overlap within a block only, so the last block needs room for a whole one.
      end = K < 4 || width - begin <= K * N ? width : std::min(begin + K * N, width - N);
      int64_t at[K];
      EACH_OF(K, at[k] = std::min<int64_t>(begin + k * N, end - N));
      Lanes<A> held[K], values[K];
      EACH_OF(K, held[k] = Load<A, N>(row + at[k]));
      EACH_OF(K, values[k] = Load<A, N>(source + from * width + at[k]));
      if constexpr (kUpdate == Update::kExtreme) {
        EACH_OF(K, Store<N>(row + at[k], Extreme<A>(largest, values[k], held[k])));
      } else if constexpr (kUpdate == Update::kExtremeAndWinner) {
        Vec<IntLike<A>, N> wins[K];
        const IntLike<A> is_first = -(count == 1);
        EACH_OF(K, wins[k] = Beats<true>(sign * values[k], sign * held[k]) | is_first);
        // As bits, since a choice between single lanes would become a branch.
        using Bits = Vec<IntLike<A>, N>;
        EACH_OF(K, Write(row + at[k], (wins[k] & (Bits)values[k]) | (~wins[k] & (Bits)held[k])));
        for (int k = 0; k < K; ++k) {
          int32_t* const winners = s.winners + to * width + at[k];
          const Numbers won = __builtin_convertvector(wins[k], Numbers);
          Write(winners, (won & static_cast<int32_t>(link)) | (~won & Read<Numbers>(winners)));
        }
      } else {
        if constexpr (kUpdate == Update::kWeightedSum) {
          const A weight = static_cast<const A*>(links.weights)[link];
          const auto limit = LimitOf(static_cast<const A*>(links.guards)[link]);
          EACH_OF(K, values[k] = weight * Guarded(values[k], limit));
        }
        EACH_OF(K, Store<N>(row + at[k], held[k] + values[k]));
      }
    }
    constexpr bool kAdds = kUpdate == Update::kSum || kUpdate == Update::kWeightedSum;
    if (kAdds && UNLIKELY((kPlain ? count : count % kCarryAfter) == 0)) Carry(*s.carries, to);
  }
}

template <class A>
void ScatterAll(const Links& links, Mode mode, const Scatter& scatter) {
  WithRowBlock<A>(links.width, [&](auto block) {
    constexpr int K = decltype(block)::value;
    const auto run = scatter.winners   ? ScatterRows<A, K, Update::kExtremeAndWinner>
                     : Selects(mode)   ? ScatterRows<A, K, Update::kExtreme>
                     : !scatter.counts ? ScatterRows<A, K, Update::kSum, /*kPlain=*/true>
                     : links.weights   ? ScatterRows<A, K, Update::kWeightedSum>
                                       : ScatterRows<A, K, Update::kSum>;
    run(links, mode == Mode::kMax, scatter);
  });
}

// Each row gets its group's row of the source.
template <class A, int K>
NOINLINE void GatherRows(const Links links, const Scatter s) {
  constexpr int N = kLanes<A>;
  const int64_t width = kFits<A, K> ? K * N : links.width, last = links.count - 1;
  const A* const pooled = static_cast<const A*>(links.source);
  for (int64_t link = s.links.begin; link < s.links.end; ++link) {
    if constexpr (K * N > 1) {
      WillRead<1>(pooled, links.to.marks[std::min(link + kScatterAhead, last)] * width);
    }
    const int64_t id = static_cast<uint32_t>(links.to.marks[link]);
    for (int64_t next = 0; next < (K < 4 ? K * N : width); next += N) {
      const int64_t at = std::min<int64_t>(next, width - N);
      const auto values = id < links.to.rows ? Load<A, N>(pooled + id * width + at) : Lanes<A>{};
      Write(static_cast<A*>(s.target) + link * width + at, values);
    }
  }
}

template <class A>
void GatherAll(const Links& links, const Scatter& scatter) {
  WithRowBlock<A>(links.width,
                  [&](auto block) { GatherRows<A, decltype(block)::value>(links, scatter); });
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
