// Weighted sums of linked rows, and the dot products that are their weights' gradient.
#pragma once

#include "linked_rows.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

// What a link's row is multiplied by: its weight, or in a variance's gradient the scaled distance
// of the target row's value from its group's mean (see `Links::values`).
enum class Factor { kWeight, kDistanceFromMean };

// Sums the weighted rows of one chunk of links, K vectors of features at a time in registers. It
// writes the sum to `to`, or with `adds` adds it to what is there.
template <class T, int K, Factor kFactor>
INLINE void FoldChunk(const Links& links, const Chunk& chunk, Lane<T>* to, const Lane<T>* values,
                      bool adds) {
  using A = Lane<T>;
  constexpr int N = kLanes<A>;
  const int64_t heads = links.heads, width = links.width;
  for (int64_t head = 0; head < heads; ++head, to += width) {
    const T* const from = static_cast<const T*>(links.source) + head * width;
    for (int64_t begin = 0, end; begin < width; begin = end) {
      // A head's features are cut into blocks of up to K vectors. Blocks must not overlap, or their
      // shared features would be added twice. The last block must also be at least one vector long,
      // so the one before it ends early if need be.
      end = width - begin <= K * N ? width : std::min(begin + K * N, width - N);
      int64_t at[K];
      Lanes<A> totals[K];
      EACH_OF(K, at[k] = std::min(begin + k * N, end - N), totals[k] = Lanes<A>{});
      for (int link = 0; link < chunk.size; ++link) {
        const T* const row = from + chunk.rows[link];
        WillRead<K * N>(from + begin, chunk.ahead[link]);
        if constexpr (kFactor == Factor::kDistanceFromMean) {
          const A* const mean = static_cast<const A*>(links.means) + chunk.rows[link];
          WillRead<K * N>(static_cast<const A*>(links.means) + begin, chunk.ahead[link]);
          const A* const scale = static_cast<const A*>(links.scales) + chunk.rows[link];
          WillRead<K * N>(static_cast<const A*>(links.scales) + begin, chunk.ahead[link]);
          UNROLL for (int k = 0; k < K; ++k) {
            // The value and the mean are halved so that their difference cannot overflow. The scale
            // multiplies that difference, and not the cotangent in `row`, since the cotangent times
            // the scale could underflow.
            const auto distance =
                Load<A, N>(values + at[k]) * A{0.5} - Load<A, N>(mean + at[k]) * A{0.5};
            totals[k] += Load<A, N>(row + at[k]) * (distance * Load<A, N>(scale + at[k]));
          }
        } else {
          const int64_t own = chunk.numbers[link] * heads + head;
          const A weight = static_cast<const A*>(links.weights)[own];
          if (UNLIKELY(static_cast<const A*>(links.guards)[own] == 0)) {
            EACH_OF(K, totals[k] += weight * Guarded(Load<A, N>(row + at[k])));
          } else {
            EACH_OF(K, totals[k] += weight * Load<A, N>(row + at[k]));
          }
        }
      }
      if (adds) EACH_OF(K, totals[k] += Load<A, N>(to + at[k]));
      EACH_OF(K, Store<N>(to + at[k], totals[k]));
    }
  }
}

// Writes the weighted sum for each of the target's `rows`, chunk by chunk. A row without links gets
// one empty chunk, which writes zeros.
template <class T, int K, Factor kFactor>
NOINLINE void FoldRows(const Links links, const LinkList list, Range rows, Lane<T>* target,
                       Spills& spills) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Range own = list.Of(row);
    const int64_t at = row * links.features();
    const auto* const values = static_cast<const Lane<T>*>(links.values);
    int64_t place = own.begin, chunks = 0;
    do {
      const Chunk chunk(links, list, place, own.end);
      FoldChunk<T, K, kFactor>(links, chunk, target + at, values ? values + at : values,
                               chunks > 0);
      if (UNLIKELY(++chunks % kSpillAfter == 0)) Spill(spills, row);
    } while ((place += kChunkLinks) < own.end);
  }
}

// `SumBags` prefetches the source row of the link that is this many links ahead. The rows of a
// large table each miss the cache, so the speed depends on how many of those misses are under way
// at once.
constexpr int64_t kLookUpsAhead = 24;

// Sums rows without weights, as for embedding bags. A bag is the links of one target row. Unlike
// `FoldRows`, this builds no `Chunk` first, because no row is prefetched while one is built and the
// memory would stand idle. It still adds kChunkLinks rows at a time, so it rounds as `FoldRows`
// does.
template <class T, int K>
NOINLINE void SumBags(const Links links, const LinkList list, Range bags, Lane<T>* target,
                      Spills& spills) {
  using A = Lane<T>;
  constexpr int N = kLanes<A>;
  const T* const table = static_cast<const T*>(links.source);
  const int64_t features = links.features(), last = list.size - 1;
  const int64_t rows = links.from.rows;
  const int32_t* const in_order = list.sorted ? nullptr : list.from;
  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const Range own = list.Of(bag);
    A* const to = target + bag * features;
    int64_t first = own.begin, chunks = 0;
    do {
      const int64_t stop = std::min(own.end, first + kChunkLinks);
      for (int64_t begin = 0, end; begin < features; begin = end) {
        // A row's features are cut into blocks of up to K vectors. Blocks must not overlap, or
        // their shared features would be added twice. The last block must also be at least one
        // vector long, so the one before it ends early if need be.
        end = features - begin <= K * N ? features : std::min(begin + K * N, features - N);
        Lanes<A> totals[K] = {};
        const T* const columns = table + begin;
        // `row_at` gives the source row at a place in the list, and `offset_of` gives where vector
        // k starts within the block.
        const auto add_chunk = [&](auto row_at, auto offset_of) INLINE_LAMBDA {
          for (int64_t place = first; place < stop; ++place) {
            WillRead<K * N>(columns, row_at(std::min(place + kLookUpsAhead, last)) * features);
            const int64_t row = row_at(place);
            // A row out of range is padding, and adds nothing.
            if (UNLIKELY(row >= rows)) continue;
            const T* const from = columns + row * features;
            EACH_OF(K, totals[k] += Load<A, N>(from + offset_of(k)));
          }
          if (chunks > 0) EACH_OF(K, totals[k] += Load<A, N>(to + begin + offset_of(k)));
          EACH_OF(K, Store<N>(to + begin + offset_of(k), totals[k]));
        };
        // The fewer instructions it takes to add a row, the more reads of rows the processor has
        // under way at once. So the usual case has a simpler loop of its own: the links needed no
        // sorting, and this block of features is a full K vectors long.
        if (kIsCommon<T> && in_order && end - begin == K * N) {
          add_chunk([&](int64_t place) INLINE_LAMBDA -> uint32_t { return in_order[place]; },
                    [](int k) INLINE_LAMBDA { return k * N; });
        } else {
          add_chunk([&](int64_t place) INLINE_LAMBDA -> uint32_t { return list.At(place).from; },
                    [&](int k) INLINE_LAMBDA { return std::min<int64_t>(k * N, end - begin - N); });
        }
      }
      if (UNLIKELY(++chunks % kSpillAfter == 0)) Spill(spills, bag);
    } while ((first += kChunkLinks) < own.end);
  }
}

// Chooses the loop for a sum, and how many vectors of features it holds in registers.
template <class T>
void Fold(const Links& links, const LinkList& list, Range rows, void* target, Spills& spills) {
  if constexpr (kIsCommon<T>) {
    if (!links.weights && !links.means && links.features() > 4 * kLanes<T>) {
      return SumBags<T, 8>(links, list, rows, static_cast<T*>(target), spills);
    }
  }
  const auto run = [&](auto block) {
    constexpr int K = decltype(block)::value;
    auto fold = links.weights ? FoldRows<T, K, Factor::kWeight> : SumBags<T, K>;
    if constexpr (std::is_same_v<T, float>) {
      if (links.means) fold = FoldRows<T, K, Factor::kDistanceFromMean>;
    }
    fold(links, list, rows, static_cast<Lane<T>*>(target), spills);
  };
  if constexpr (!kIsCommon<T>)
    return run(std::integral_constant<int, 2>());
  else
    WithBlock<kLanes<Lane<T>>>(links.width, run);
}

template <class A, int N>
INLINE A SumOfLanes(Vec<A, N> lanes) {
  if constexpr (N == 1) {
    return lanes[0];
  } else {
    using Half = Vec<A, N / 2>;
    const char* const bytes = reinterpret_cast<const char*>(&lanes);
    return SumOfLanes<A, N / 2>(Read<Half>(bytes) + Read<Half>(bytes + sizeof(Half)));
  }
}

// For each link in `own` and each head, writes the dot product of the link's row in the source and
// its row in `pooled`. A padding link gets 0.
template <class T>
void Dot(const Links& given, Range own, const void* pooled, void* results) {
  using A = Lane<T>;
  constexpr int N = kLanes<A>;
  const Links links = given;
  const int64_t heads = links.heads, width = links.width, features = links.features();
  const T* const source = static_cast<const T*>(links.source);
  const A* const others = static_cast<const A*>(pooled);
  const A* const guards = static_cast<const A*>(links.guards);
  const auto row_of = [](const End& end, int64_t link) -> int64_t {
    return end.marks ? static_cast<uint32_t>(end.marks[link]) : link;
  };
  // If `width` is not a multiple of N, a head's last vector overlaps the one before it. This marks
  // the lanes of that last vector that are not in the overlap.
  Vec<IntLike<A>, N> is_new;
  for (int lane = 0; lane < N; ++lane) is_new[lane] = -(lane >= N - width % N);
  for (int64_t link = own.begin; link < own.end; ++link) {
    A* const dots = static_cast<A*>(results) + link * heads;
    const int64_t from = row_of(links.from, link), to = row_of(links.to, link);
    if (from >= links.from.rows || to >= links.to.rows) {
      for (int64_t head = 0; head < heads; ++head) dots[head] = 0;
      continue;
    }
    const int64_t soon = std::min(link + kChunkLinks / 2, links.count - 1);
    const int64_t next_from = row_of(links.from, soon), next_to = row_of(links.to, soon);
    for (int64_t head = 0; head < heads; ++head) {
      const bool is_guarded = guards[link * heads + head] == 0;
      const T* const row = source + from * features;
      const A* const other = others + to * features;
      const auto product = [&](int64_t at) INLINE_LAMBDA {
        WillRead<1>(source + at, next_from * features);
        if (next_to != to) WillRead<1>(others + at, next_to * features);
        const auto a = Load<A, N>(row + at), b = Load<A, N>(other + at);
        return UNLIKELY(is_guarded) ? Guarded(a) * Guarded(b) : a * b;
      };
      Lanes<A> total{};
      int64_t at = head * width;
      const int64_t last = at + width - N;
      // This is a quicker loop for when the link being prefetched leads to the same row of `pooled`
      // as this one, as in attention over a sequence. That row is in the cache already, so only the
      // source is prefetched.
      if (kIsCommon<T> && !is_guarded && next_to == to) {
        for (; at + 3 * N <= last; at += 4 * N) {
          WillRead<4 * N>(source + at, next_from * features);
          Lanes<A> parts[4];
          EACH_OF(4, parts[k] = Load<A, N>(row + at + k * N) * Load<A, N>(other + at + k * N));
          total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
      }
      for (; at <= last; at += N) total += product(at);
      if (at < last + N) total += is_new ? product(last) : Lanes<A>{};
      dots[head] = SumOfLanes<A, N>(total);
    }
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
