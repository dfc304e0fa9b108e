// The sum, mean, variance and extremes of each group, in one pass over its rows.
//
// Separate poolings would read every row once for each statistic, and twice for a variance. Here
// each vector that is loaded updates all the statistics. The variance comes from sums of offsets
// from a centre (common/loops/moments.h).
#pragma once

#include "linked_rows.h"
#include "../../common/loops/moments.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

constexpr int kSummaryLanes = kLanes<double>;
using Floats = Vec<float, kSummaryLanes>;
using Numbers = Vec<int32_t, kSummaryLanes>;

INLINE Doubles ToDoubles(Floats values) {
  return Load<double, kSummaryLanes>(reinterpret_cast<const float*>(&values));
}

// One group's statistics so far, for one vector of features.
struct Running {
  // Starts from the row `first`, whose link has this `number`, but does not add it to the sums. The
  // row is also the centre, except that 0 is used where it is infinite or NaN.
  INLINE void Start(Floats first, int32_t number) {
    moments = {Doubles{}, Doubles{}, Doubles{}, ToDoubles(first - first == 0 ? first : Floats{})};
    max = min = first, argmax = argmin = Numbers{} + number;
  }

  template <bool kWinners>
  INLINE void Add(Floats values, int32_t number) {
    moments.Add(ToDoubles(values));
    if constexpr (kWinners) {
      const auto larger = Beats<true>(values, max), smaller = Beats<false>(values, min);
      max = larger ? values : max, argmax = larger ? Numbers{} + number : argmax;
      min = smaller ? values : min, argmin = smaller ? Numbers{} + number : argmin;
    } else {
      max = Larger(values, max), min = values < min ? values : min;
    }
  }

  // Writes the wanted sum, mean, residual, var and std at index `at`. `share` is 1 / count, and
  // `freedom` is 1 / (count - ddof). Each is 0 if the group is too small for it.
  INLINE void FinishMoments(const Summary& s, int64_t at, double count, double share,
                            double freedom) {
    const auto put = [at](float* to, Doubles values)
                         INLINE_LAMBDA { Write(to + at, __builtin_convertvector(values, Floats)); };
    const Doubles centre = moments.centre, offsets = moments.offsets;
    if (s.sum) put(s.sum, centre * count + offsets);
    const Floats mean = __builtin_convertvector(centre + offsets * share, Floats);
    if (s.mean) Write(s.mean + at, mean);
    if (s.residual) put(s.residual, (centre - ToDoubles(mean)) + offsets * share);
    Doubles variance{};
    if (freedom != 0) variance = moments.Variance(Doubles{} + share, Doubles{} + freedom) + s.eps;
    if (s.var) put(s.var, variance);
    if (s.std) put(s.std, SquareRoot(variance));
  }

  INLINE void Finish(const Summary& s, int64_t at, double count, double share, double freedom) {
    FinishMoments(s, at, count, share, freedom);
    // The running max and min may have dropped a NaN. The sum of squares is NaN exactly if one of
    // the values was, so it is used to put the NaN back.
    const Floats witness = __builtin_convertvector(moments.squares, Floats);
    if (s.max) Write(s.max + at, witness != witness ? witness : max);
    if (s.min) Write(s.min + at, witness != witness ? witness : min);
    if (s.argmax) Write(s.argmax + at, argmax);
    if (s.argmin) Write(s.argmin + at, argmin);
  }

  // `moments.mass` is not used, since all features share one total weight, which the caller keeps.
  Moments moments;
  Floats max, min;
  Numbers argmax, argmin;
};
static_assert(sizeof(Running) <= kSummaryBytes * kSummaryLanes);

// Summarises each group in `rows`, without weights. It takes a chunk of links at a time, and within
// that two vectors of features, `a` and `b`. Between chunks their `Running`s wait in `state`.
template <class T, bool kWinners>
NOINLINE void SummariseRows(const Links links, const LinkList list, Range rows, const Summary s,
                            char* state) {
  constexpr int N = kSummaryLanes;
  const int64_t features = links.features();
  const T* const source = static_cast<const T*>(links.source);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Range own = list.Of(row);
    int64_t place = own.begin, count = 0;
    do {
      const Chunk chunk(links, list, place, own.end);
      const bool is_first = count == 0, is_last = place + kChunkLinks >= own.end;
      count += chunk.size;
      const double share = count ? 1.0 / count : 0;
      const double freedom = s.ddof == 0 ? share : count > s.ddof ? 1 / (count - s.ddof) : 0;
      for (int64_t next = 0; next < features; next += 2 * N) {
        const int64_t at[] = {std::min(next, features - N), std::min(next + N, features - N)};
        char* const saved = state + next * kSummaryBytes;
        Running a, b;
        if (!is_first) {
          a = Read<Running>(saved), b = Read<Running>(saved + sizeof a);
        } else if (count == 0) {
          a.Start(Floats{}, -1), b.Start(Floats{}, -1);
        } else {
          a.Start(Load<float, N>(source + chunk.rows[0] + at[0]), chunk.numbers[0]);
          b.Start(Load<float, N>(source + chunk.rows[0] + at[1]), chunk.numbers[0]);
        }
        for (int link = 0; link < chunk.size; ++link) {
          const T* const values = source + chunk.rows[link];
          WillRead<1>(source + next, chunk.ahead[link]);
          a.Add<kWinners>(Load<float, N>(values + at[0]), chunk.numbers[link]);
          b.Add<kWinners>(Load<float, N>(values + at[1]), chunk.numbers[link]);
        }
        if (is_last) {
          a.Finish(s, row * features + at[0], count, share, freedom);
          b.Finish(s, row * features + at[1], count, share, freedom);
        } else {
          Write(saved, a), Write(saved + sizeof a, b);
        }
      }
    } while ((place += kChunkLinks) < own.end);
  }
}

// A group's total weight and its heaviest row, for one head. This reads only the weights.
struct Weighing {
  INLINE Weighing(const Links& links, const LinkList& list, Range own, int64_t head) {
    const float* const weights = static_cast<const float*>(links.weights) + head;
    float largest = 0;
    for (int64_t place = own.begin; place < own.end; ++place) {
      const Link link = list.At(place);
      if (static_cast<uint32_t>(link.from) >= links.from.rows) continue;
      const float weight = weights[link.number * links.heads];
      mass += weight;
      if (__builtin_fabsf(weight) > largest)
        largest = __builtin_fabsf(weight), heaviest = link.from;
    }
  }

  double mass = 0;
  // The source row whose weight has the largest magnitude, or -1 if all weights are 0.
  int64_t heaviest = -1;
};

// The weighted mean and variance of each group, from sums of offsets from its row of the largest
// weight. A row of little weight would be a bad centre: it may be an outlier, and offsets from it
// would lose the other rows' digits. Rows of weight 0 are skipped, whatever they hold.
template <class T>
NOINLINE void SummariseWeightedRows(const Links links, const LinkList list, Range rows,
                                    const Summary s, char* state) {
  constexpr int N = kSummaryLanes;
  const int64_t features = links.features(), width = links.width, heads = links.heads;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Range own = list.Of(row);
    for (int64_t head = 0; head < heads; ++head) {
      const T* const source = static_cast<const T*>(links.source) + head * width;
      const Weighing group(links, list, own, head);
      const double share = group.mass != 0 ? 1 / group.mass : 0;
      const double freedom = s.ddof == 0           ? share
                             : group.mass > s.ddof ? 1 / (group.mass - s.ddof)
                                                   : 0;
      const auto start = [&](Running& running, int64_t at) INLINE_LAMBDA {
        const T* const centre = source + group.heaviest * features + at;
        running.Start(group.heaviest < 0 ? Floats{} : Load<float, N>(centre), -1);
      };
      int64_t place = own.begin;
      do {
        const Chunk chunk(links, list, place, own.end);
        double weights[kChunkLinks];
        for (int link = 0; link < chunk.size; ++link) {
          weights[link] =
              static_cast<const float*>(links.weights)[chunk.numbers[link] * heads + head];
        }
        for (int64_t next = 0; next < width; next += 2 * N) {
          const int64_t at[] = {std::min(next, width - N), std::min(next + N, width - N)};
          char* const saved = state + next * kSummaryBytes;
          Running a, b;
          if (place == own.begin) {
            start(a, at[0]), start(b, at[1]);
          } else {
            a.moments = Read<Moments>(saved), b.moments = Read<Moments>(saved + sizeof(Moments));
          }
          for (int link = 0; link < chunk.size; ++link) {
            const T* const values = source + chunk.rows[link];
            WillRead<1>(source + next, chunk.ahead[link]);
            if (weights[link] == 0) continue;
            const Doubles weight = Doubles{} + weights[link];
            a.moments.Add(ToDoubles(Load<float, N>(values + at[0])), weight);
            b.moments.Add(ToDoubles(Load<float, N>(values + at[1])), weight);
          }
          if (place + kChunkLinks >= own.end) {
            const int64_t first = row * features + head * width;
            a.FinishMoments(s, first + at[0], group.mass, share, freedom);
            b.FinishMoments(s, first + at[1], group.mass, share, freedom);
          } else {
            Write(saved, a.moments), Write(saved + sizeof(Moments), b.moments);
          }
        }
      } while ((place += kChunkLinks) < own.end);
    }
  }
}

template <class T>
void Summarise(const Links& links, const LinkList& list, Range rows, const Summary& s,
               void* state) {
  auto run = SummariseRows<T, true>;
  if constexpr (kIsCommon<T>) {
    if (!s.argmax && !s.argmin) run = SummariseRows<T, false>;
  }
  if (links.weights) run = SummariseWeightedRows<T>;
  run(links, list, rows, s, static_cast<char*>(state));
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
