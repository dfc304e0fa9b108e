// The state of a mean and a variance, for windows and for groups of rows alike.
//
// The textbook formula, mean(x^2) - mean(x)^2, loses all its digits when the mean is large. So the
// sums here are of offsets from a centre, which is one of the elements or their weighted mean (the
// shifted-data algorithm). They are kept in float64, where no square of a float32 overflows, and
// equal elements give exactly 0. `mass` is the total weight, `offsets` the weighted sum of the
// offsets, and `squares` the weighted sum of their squares.
#pragma once

#include "simd.h"

namespace jaxpool::JAXPOOL_WIDTH {

using Doubles = Vec<double, kLanes<double>>;

struct Moments {
  // This constructor must do nothing. Otherwise the compiler would initialise an array of states
  // with a loop, and then keep it in memory instead of registers.
  Moments() = default;
  INLINE Moments(Doubles mass, Doubles offsets, Doubles squares = Doubles{},
                 Doubles centre = Doubles{})
      : mass(mass), offsets(offsets), squares(squares), centre(centre) {}

  // Adds an element of weight 1. It leaves `mass` alone, so the caller must count the elements.
  INLINE void Add(Doubles element) {
    const Doubles offset = element - centre;
    offsets += offset, squares += offset * offset;
  }

  INLINE void Add(Doubles element, Doubles weight) {
    const Doubles offset = element - centre, weighted = weight * offset;
    mass += weight, offsets += weighted, squares += weighted * offset;
  }

  // Adds the sums of `part`, after converting them to offsets from this state's centre. If this
  // state's sums are all still 0, it first adopts the centre of `part`.
  INLINE void Add(const Moments& part) {
    using Bits = Vec<int64_t, kLanes<double>>;
    centre = (Doubles)((Bits)mass | (Bits)offsets | (Bits)squares) == 0 ? part.centre : centre;
    const Moments moved = part.About(centre);
    mass += moved.mass, offsets += moved.offsets, squares += moved.squares;
  }

  // Adds the sums of `part`, for elements whose weights differ. An outlier of little weight would
  // be a bad centre, since offsets from it lose the other elements' digits. So the new centre is
  // the weighted mean of the two centres, computed as a step from the heavier one. The floor of
  // 2^-500 avoids a division by 0 if both masses are 0.
  INLINE void AddUneven(const Moments& part) {
    const Doubles own = Larger(mass, -mass), other = Larger(part.mass, -part.mass);
    const Doubles step = (part.centre - centre) / Larger(own + other, Doubles{} + 0x1p-500);
    const Doubles between = own >= other ? centre + step * other : part.centre - step * own;
    const Moments a = About(between), b = part.About(between);
    *this = {a.mass + b.mass, a.offsets + b.offsets, a.squares + b.squares, between};
  }

  // The same sums, with the offsets measured from the centre `other`.
  INLINE Moments About(Doubles other) const {
    const Doubles shift = centre - other, moved = offsets + mass * shift;
    return {mass, moved, squares + shift * (offsets + moved), other};
  }

  // `share` is 1 / mass, and `freedom` is 1 / (mass - ddof).
  INLINE Doubles Variance(Doubles share, Doubles freedom) const {
    const Doubles spread = squares - offsets * offsets * share;
    // `spread` is the sum of squared deviations from the mean. Rounding can make it slightly
    // negative, and that is corrected to 0. A clearly negative one comes from negative weights, and
    // is kept.
    return ((spread < 0) & (spread > squares * -0x1p-30) ? Doubles{} : spread) * freedom;
  }

  Doubles mass, offsets, squares, centre;
};

}  // namespace jaxpool::JAXPOOL_WIDTH
