// The loop that takes rows in the order in which they lie in memory. It adds each to its group's
// result, or for a max or a min compares it with that result. ../scatter.cc says when this loop is
// used, and why.
#pragma once

#include "../../common/loops/folds.h"
#include "linked_rows.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

enum class Update { kSum, kWeightedSum, kMax, kMin, kExtremeAndWinner };

// The larger or the smaller of a new value and the one held so far. A tie keeps the held one, and a
// NaN in either gives NaN.
template <bool kLargest, class V>
INLINE V Extreme(V value, V held) {
  const V better = kLargest ? Larger(value, held) : value < held ? value : held;
  return value != value ? value : better;
}

// A row of results, which is updated a vector at a time. `State::code` holds the number of the
// winning link.
template <class A, Update kUpdate>
struct ResultRow {
  static constexpr int N = kLanes<A>;
  static constexpr bool kHasWinners = kUpdate == Update::kExtremeAndWinner;

  INLINE State<A> Get(int64_t at) const {
    if constexpr (kHasWinners) return {Load<A, N>(values + at), Load<IntLike<A>, N>(winners + at)};
    return {Load<A, N>(values + at)};
  }
  INLINE void Put(int64_t at, const State<A>& held) const {
    Store<N>(values + at, held.value);
    if constexpr (kHasWinners) Store<N>(winners + at, held.code);
  }

  // What the results at `at` become with some `later` values. `sign` is 1 for a max and -1 for a
  // min.
  INLINE State<A> Joined(int64_t at, const State<A>& later, A sign) const {
    const State<A> held = Get(at);
    if constexpr (kHasWinners) {
      // A winner is -1 until its group has a row. The first row must win even if it equals the
      // starting value of -inf or inf.
      const auto wins = Beats<true>(sign * later.value, sign * held.value) | (held.code < 0);
      return {wins ? later.value : held.value, wins ? later.code : held.code};
    } else if constexpr (kUpdate == Update::kMax || kUpdate == Update::kMin) {
      return {Extreme<kUpdate == Update::kMax>(later.value, held.value)};
    } else {
      return {held.value + later.value};
    }
  }

  // Joins `later(at)` into each vector of a row of `width` results. kVectors is the number of those
  // vectors, or 0 for any number.
  //
  // The last vector is moved back to end with the row, so it may overlap the one before. It is
  // therefore computed first and stored last, lest the features that they share be added twice.
  template <int kVectors, class Later>
  INLINE void Join(int64_t width, A sign, Later later) const {
    const int64_t last = width - N;
    const State<A> at_end = Joined(last, later(last), sign);
    if constexpr (kVectors > 0) {
      EACH_OF(kVectors - 1, Put(k * N, Joined(k * N, later(k * N), sign)));
    } else {
      _Pragma("GCC unroll 2") for (int64_t at = 0; at < last; at += N) {
        Put(at, Joined(at, later(at), sign));
      }
    }
    Put(last, at_end);
  }

  A* values;
  int32_t* winners;
};

// Updates the results with the links in `s`. A row has kVectors vectors, or any number if that is
// 0. With kGathers each link names its source row, and without it link i reads row i. For a max or
// a min, it returns whether any value equalled the one that the results start from, -inf or inf.
template <class A, int kVectors, Update kUpdate, bool kGathers = false>
NOINLINE bool ScatterRows(const Links& links, Mode mode, const Scatter& s) {
  constexpr int N = kLanes<A>;
  using Row = ResultRow<A, kUpdate>;
  // Where no vector can overlap another, a row's width is known when compiling.
  const int64_t width = kVectors == 1 || (N == 1 && kVectors) ? kVectors * N : links.width;
  const int64_t groups = links.to.rows, sources = links.from.rows;
  const int32_t *const ids = links.to.marks, *const rows = links.from.marks;
  const A* const source = static_cast<const A*>(links.source);
  const A* const weights = static_cast<const A*>(links.weights);
  const A* const guards = static_cast<const A*>(links.guards);
  A* const target = static_cast<A*>(s.target);
  int32_t *const counts = s.counts, *const winners = s.winners;
  const A sign = mode == Mode::kMax ? 1 : -1;
  // The look-ahead is shortened near the last link, so that no id is read past the end of its
  // array.
  const int64_t ahead = std::min(kScatterAhead, links.count - s.links.end);

  const Lanes<A> identity = Splat<A, N>(-sign * __builtin_inff());
  typename State<A>::Code met_identity{};
  for (int64_t link = s.links.begin, stop = s.links.end; link < stop; ++link) {
    const int64_t to = static_cast<uint32_t>(ids[link]);
    const int64_t number = kGathers ? static_cast<uint32_t>(rows[link]) : link;
    // Only rows that are visited at random are prefetched, and only their start. The hardware sees
    // by itself what is read in order. Nor does it pay for rows shorter than a vector, of which the
    // processor has many under way at once.
    constexpr int kPrefetched = (kVectors ? kVectors : 8) * N;
    if (N > 1) WillRead<kPrefetched>(target, ids[link + ahead] * width);
    if (kGathers) WillRead<kPrefetched>(source, rows[link + ahead] * width);
    if (UNLIKELY(to >= groups || (kGathers && number >= sources))) continue;
    if (kUpdate == Update::kSum && counts) ++counts[to];

    const A* const from = source + number * width;
    const Row row{target + to * width, Row::kHasWinners ? winners + to * width : nullptr};
    if constexpr (kUpdate == Update::kWeightedSum) {
      const A weight = weights[link];
      const bool is_guarded = guards[link] == 0;
      row.template Join<kVectors>(width, sign, [&](int64_t at) INLINE_LAMBDA {
        const Lanes<A> values = Load<A, N>(from + at);
        return State<A>{weight * (UNLIKELY(is_guarded) ? Guarded(values) : values)};
      });
    } else {
      row.template Join<kVectors>(width, sign, [&](int64_t at) INLINE_LAMBDA {
        const Lanes<A> values = Load<A, N>(from + at);
        if constexpr (kUpdate != Update::kSum) met_identity |= values == identity;
        return State<A>{values, Splat<IntLike<A>, N>(link)};
      });
    }
  }
  bool in_any_lane = false;
  for (int lane = 0; lane < N; ++lane) in_any_lane |= met_identity[lane];
  return in_any_lane;
}

template <class A, int kVectors>
bool ScatterVectors(const Links& links, Mode mode, const Scatter& scatter) {
  const bool gathers = links.from.marks;
  auto loop = gathers ? ScatterRows<A, kVectors, Update::kSum, true>
                      : ScatterRows<A, kVectors, Update::kSum>;
  if (links.weights) {
    loop = gathers ? ScatterRows<A, kVectors, Update::kWeightedSum, true>
                   : ScatterRows<A, kVectors, Update::kWeightedSum>;
  }
  if (mode == Mode::kMax) loop = ScatterRows<A, kVectors, Update::kMax>;
  if (mode == Mode::kMin) loop = ScatterRows<A, kVectors, Update::kMin>;
  if (scatter.winners) loop = ScatterRows<A, kVectors, Update::kExtremeAndWinner>;
  return loop(links, mode, scatter);
}

// Short rows get unrolled loops, since a loop over so few vectors would cost more than they do.
template <class A>
bool ScatterAll(const Links& links, Mode mode, const Scatter& scatter) {
  const int64_t vectors = CeilDiv(links.width, kLanes<A>);
  if (vectors == 1) return ScatterVectors<A, 1>(links, mode, scatter);
  if (vectors == 2) return ScatterVectors<A, 2>(links, mode, scatter);
  if constexpr (kLanes<A> == 1) {
    if (vectors == 3) return ScatterVectors<A, 3>(links, mode, scatter);
  }
  return ScatterVectors<A, 0>(links, mode, scatter);
}

template <class A, Update kUpdate>
void MergeAs(Mode mode, const Scatter& into, const Scatter& later, int64_t results) {
  const ResultRow<A, kUpdate> row{static_cast<A*>(into.target), into.winners};
  const ResultRow<A, kUpdate> other{static_cast<A*>(later.target), later.winners};
  row.template Join<0>(results, mode == Mode::kMax ? 1 : -1,
                       [&](int64_t at) INLINE_LAMBDA { return other.Get(at); });
}

// Joins the results of `later` links into those of earlier ones. All of them are one long row here.
template <class A>
void MergeScatters(Mode mode, const Scatter& into, const Scatter& later, int64_t results) {
  auto merge = MergeAs<A, Update::kSum>;
  if (mode == Mode::kMax) merge = MergeAs<A, Update::kMax>;
  if (mode == Mode::kMin) merge = MergeAs<A, Update::kMin>;
  if (into.winners) merge = MergeAs<A, Update::kExtremeAndWinner>;
  merge(mode, into, later, results);
}

// Divides a scatter's sums by their counts, or by the square roots of those.
//
// A row may be shorter than a vector, and dividing a group at a time would then be slow. So the
// divisor of each element in a batch is written out first, and the batch is divided as one row.
template <class A>
void DivideByCounts(const Links& links, Mode mode, const Scatter& scatter) {
  constexpr int64_t N = kLanes<A>, kBatch = 2048;
  const int64_t features = links.features(), results = links.to.rows * features;
  // Whole vectors are written here, so the last may reach past the batch.
  A divisors[kBatch + N];
  for (int64_t first = 0; first < results; first += kBatch) {
    const int64_t length = std::min(kBatch, results - first);
    for (int64_t group = first / features, begin = 0, end; begin < length; ++group, begin = end) {
      const A count = std::max(scatter.counts[group], 1);
      const Lanes<A> divisor = Splat<A, N>(mode == Mode::kSqrt ? A(__builtin_sqrt(count)) : count);
      end = std::min((group + 1) * features - first, length);
      for (int64_t at = begin; at < end; at += N) Store<N>(divisors + at, divisor);
    }
    A* const sums = static_cast<A*>(scatter.target) + first;
    int64_t at = 0;
    for (; at + N <= length; at += N) {
      Store<N>(sums + at, Load<A, N>(sums + at) / Load<A, N>(divisors + at));
    }
    for (; at < length; ++at) sums[at] /= divisors[at];
  }
}

// Sets to 0 each result of a max that is -inf, or of a min that is inf.
template <class A>
void ZeroIdentities(Mode mode, const Scatter& scatter, int64_t results) {
  constexpr int64_t N = kLanes<A>;
  const A identity = mode == Mode::kMax ? -__builtin_inff() : __builtin_inff();
  for (int64_t next = 0; next < results; next += N) {
    A* const at = static_cast<A*>(scatter.target) + std::min(next, results - N);
    const Lanes<A> values = Load<A, N>(at);
    Store<N>(at, values == identity ? Lanes<A>{} : values);
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
