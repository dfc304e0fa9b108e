// The arithmetic of a softmax, once each element's group's value lies beside it.
#pragma once

#include "linked_rows.h"

namespace jaxpool::JAXPOOL_WIDTH::linked {

// To a unit or two in the last place.
INLINE Lanes<float> Exp(Lanes<float> x) {
  using Floats = Lanes<float>;
  using Ints = Vec<int32_t, kLanes<float>>;
  // Beyond these the result is 0 or infinite. A NaN passes both.
  x = x < -105.0f ? Floats{} - 105.0f : x;
  x = x > 89.0f ? Floats{} + 89.0f : x;
  // Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
  const Floats shifted = x * 1.44269504f + 12582912.0f, twos = shifted - 12582912.0f;
  const Floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  Floats series = r * (1.0f / 5040) + 1.0f / 720;
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
    series = series * r + term;
  using Words = Vec<uint32_t, kLanes<float>>;
  const auto power = (Ints)((Words)shifted - 0x4B400000), half = power >> 1;
  const auto two_to = [](Ints n) INLINE_LAMBDA { return (Floats)(((Words)n + 127) << 23); };
  return series * two_to(half) * two_to(power - half);
}

inline void CombineByGroup(ByGroup operation, const float* values, float* others, int64_t count) {
  constexpr int N = kLanes<float>;
  for (int64_t at = 0; at < count; at += N) {
    Lanes<float> own{};
    if (at + N <= count) {
      own = Load<float, N>(values + at);
    } else {
      std::memcpy(&own, values + at, (count - at) * sizeof(float));
    }
    const auto other = Load<float, N>(others + at);
    Store<N>(others + at, operation == ByGroup::kOver ? own / other : Exp(own - other));
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH::linked
