// The flat driver's loops for windows with a stride of 2 along the width, over one channel.
// halving.cc describes the method.
#pragma once

#include "../../common/loops/shuffles.h"
#include "../flat.h"
#include "join.h"

namespace jaxpool::JAXPOOL_WIDTH {

// Picks the even lanes of two vectors, or with kOdd the odd ones. On AVX2 they come out in a
// scrambled order, which takes a second, slow shuffle to repair. All taps are scrambled alike, so
// the loop joins them as they are, and calls `InOrder` only once for each vector of results.
template <int kOdd, class V>
INLINE V Dealt(V a, V b) {
#if JAXPOOL_VECTOR_BYTES == 32
  return (V)_mm256_shuffle_ps((__m256)a, (__m256)b, kOdd ? 0xDD : 0x88);
#else
  return EverySecond<kOdd>(a, b, std::make_index_sequence<kLanes<float> >());
#endif
}

template <class V>
INLINE V InOrder(V dealt) {
#if JAXPOOL_VECTOR_BYTES == 32
  return (V)_mm256_permute4x64_pd((__m256d)dealt, 0xD8);
#else
  return dealt;
#endif
}

// The vector 0, 1, 2...
template <size_t... kLane>
INLINE State<float>::Code LaneNumbers(std::index_sequence<kLane...>) {
  return State<float>::Code{kLane...};
}

// Pools rows of windows that are kSide wide. Unless it is kCareful, it returns false if it may have
// dropped a NaN.
template <class Pooling, int kSide, bool kCareful>
bool PoolHalved(const Operands& operands, const HalvedRows& given) {
  using T = typename Pooling::Element;
  using Value = typename Pooling::Value;
  using Code = typename Pooling::Code;
  constexpr int N = Pooling::N;

  // The loop works on local copies of its arguments. Through a reference, the compiler would have
  // to assume that each store changes them, and load them again.
  const HalvedRows rows = given;
  const Pooling pooling(operands);
  const typename Pooling::Target target(operands, {});
  // `HalvingTakes` allows only one-byte winners, so the compiler may drop the branch for wider
  // ones.
  if (target.HasWideWinners()) __builtin_unreachable();
  const Axis &height = rows.height, &width = rows.width;
  const T* const source = static_cast<const T*>(rows.source);
  const bool divides = operands.mode == Mode::kMean;
  const Code row_code = SplatCode<float>(1 << height.shift);
  const Code lanes = LaneNumbers(std::make_index_sequence<N>());
  // The columns at which a row's first windows start, in the order that `Dealt` gives its lanes. A
  // window that starts after `last_whole_start` has its last tap on padding.
  const Code first_starts = Dealt<0>(lanes, lanes + N) - static_cast<int32_t>(width.low);
  const Code last_whole_start = SplatCode<float>(width.size - kSide);
  const auto join = [](const State<float>& earlier, const State<float>& later)
                        INLINE_LAMBDA { return Pooling::template Join<kCareful>(earlier, later); };

  NaNProbe<float> probe;
  int64_t row = rows.first, plane = rows.plane;
  for (int64_t to = rows.to, end = to + rows.count * width.out; to < end; to += width.out) {
    const Range lines = LinesUnder(height, row);
    const T* const top = source + (plane + lines.begin * width.size - width.low);
    // If the windows' top row is padding, the first row that is read is their second.
    const Code top_code = lines.begin > row * height.stride - height.low ? row_code : Code{};
    Code starts = first_starts;  // the column at which each lane's window starts
    for (int64_t column = 0; column < width.out; column += N, starts += 2 * N) {
      // Joins the windows' taps in one row of the input. `code` is that of the leftmost tap.
      const auto across = [&](const T* from, Code code) INLINE_LAMBDA {
        Prefetch<2 * N * sizeof(T), false, /*kLocality=*/3>(from, kAheadBytes);
        const Value a = pooling.Read(from), b = pooling.Read(from + N);
        const Value left = starts < 0 ? Pooling::Identity() : Dealt<0>(a, b);
        State<float> state{left, code};
        Value right = Dealt<1>(a, b), seen = left;
        if constexpr (kSide == 3) {
          state = join(state, {right, code + 1});
          seen += right;
          right = Dealt<1>(pooling.Read(from + 1), pooling.Read(from + N + 1));
        }
        right = starts > last_whole_start ? Pooling::Identity() : right;
        if constexpr (Pooling::kMayBeNaN && !kCareful) probe.Add(seen + right);
        return join(state, {right, code + (kSide - 1)});
      };

      const T* from = top + 2 * column;
      Code code = top_code;
      State<float> state = across(from, code);
      for (int64_t line = lines.begin + 1; line < lines.end; ++line) {
        state = join(state, across(from += width.size, code += row_code));
      }
      if constexpr (Pooling::kHasCodes) {
        // Padding reads as the identity (-inf for a max), so it can have won only if every element
        // of the window equals that too. The winner is then the window's first real element.
        const Code first = starts < 0 ? top_code + 1 : top_code;
        state.code = InOrder(state.value == Pooling::Identity() ? first : state.code);
      }
      state.value = InOrder(state.value);
      if constexpr (!Pooling::kSelects) {
        if (divides) Pooling::Divide(state, rows.divisor);
      }
      target.template WillPut<1>(to + column + kAheadBytes / sizeof(T));
      target.Put(to + column, state);
    }
    if (++row == height.out) row = 0, plane += height.size * width.size;
  }
  return probe.IsClear();
}

// Writes the gradient of a sum, or with kRouted of a max or a min. Each lane makes the gradients of
// two neighbouring elements. One of them, `second` below, is the second tap of a window. The other,
// `outer`, is the first tap of a window, and with a side of 3 also the last tap of the window
// before.
template <class T, int kSide, bool kRouted>
bool GatherHalved(const Operands& operands, const HalvedRows& given) {
  using Value = State<float>::Value;
  using Code = State<float>::Code;
  constexpr int N = kLanes<float>;
  using Unsigned = Vec<uint32_t, N>;
  constexpr auto kEachLane = std::make_index_sequence<N>();

  const HalvedRows rows = given;
  const Axis &height = rows.height, &width = rows.width;
  const T* const cotangents = static_cast<const T*>(rows.source);
  T* const target = static_cast<T*>(operands.target);
  const float weight = 1 / rows.divisor;
  const Unsigned last_window = (Unsigned)SplatCode<float>(width.out - 1);
  const Code line_code = SplatCode<float>(height.stride << height.shift);
  // Lane i makes elements 2i and 2i + 1. The window that reads one of them as its tap t is window
  // `i + lags[t]`, since tap t of window w is element `2 * w - low + t`.
  const int32_t low = static_cast<int32_t>(width.low), lags[] = {low, 0, low - 1};

  int64_t row = rows.first, plane = rows.plane;
  for (int64_t to = rows.to, end = to + rows.count * width.size; to < end; to += width.size) {
    const Range lines = LinesOver(height, row);
    const int64_t top = plane + lines.begin * width.out;
    // The code that a window's leftmost tap in this row has, for the first row of windows that
    // reads the row. Each later row of windows starts a stride lower, so its code is `line_code`
    // less.
    const Code top_code =
        SplatCode<float>((row + height.low - lines.begin * height.stride) * (1 << height.shift));
    Code windows = LaneNumbers(kEachLane);
    for (int64_t column = 0; 2 * column < width.size; column += N, windows += N) {
      Value sums[kSide] = {};
      Code code = top_code;
      int64_t at = top + column;
      for (int64_t left = lines.size(); left > 0; --left, at += width.out, code -= line_code) {
        PrefetchLine(cotangents, at + kAheadBytes / sizeof(T));
        UNROLL for (int tap = 0; tap < kSide; ++tap) {
          Value share = Load<float, N>(cotangents + (at + lags[tap]));
          if constexpr (kRouted) {
            const Code winners = Load<int32_t, N>(rows.winners + (at + lags[tap]));
            share = winners == code + tap ? share : Value{};
          }
          sums[tap] += share;
        }
      }
      // A lane whose window lies beyond either end of the row has read another row's, so it is
      // zeroed. As an unsigned number, a window of -1 also exceeds `last_window`.
      UNROLL for (int tap = 0; tap < kSide; ++tap) {
        sums[tap] = (Unsigned)(windows + lags[tap]) <= last_window ? sums[tap] : Value{};
      }
      Value outer = sums[0], second = sums[1];
      if constexpr (kSide == 3) outer += sums[2];
      if constexpr (!kRouted) outer *= weight, second *= weight;
      const Value even = low ? second : outer, odd = low ? outer : second;
      T* const elements = target + to + 2 * column;
      Prefetch<2 * N * sizeof(T), true>(elements, kAheadBytes);
      Store<N>(elements, Zip<1, N, 0>(even, odd, kEachLane));
      Store<N>(elements + N, Zip<1, N, 1>(even, odd, kEachLane));
    }
    if (++row == height.size) row = 0, plane += height.out * width.out;
  }
  return true;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
