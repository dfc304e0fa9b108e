// The state of a mean and a variance, for windows and for groups of rows alike.
//
// Sums are of offsets from one of the elements, in float64. No square of a float32 overflows there,
// equal elements give exactly 0, and the variance's cancellation is bounded by their number.
#pragma once

#include "simd.h"

namespace jaxpool::JAXPOOL_WIDTH {

using Doubles = Vec<double, kLanes<double>>;

struct Moments {
  // An array whose constructor does anything is filled by a loop, and so stays out of registers.
  Moments() = default;
  INLINE Moments(Doubles mass, Doubles offsets, Doubles squares = Doubles{},
                 Doubles centre = Doubles{})
      : mass(mass), offsets(offsets), squares(squares), centre(centre) {}

  INLINE void Add(Doubles element) {
    const Doubles offset = element - centre;
    offsets += offset, squares += offset * offset;
  }

  INLINE void Add(Doubles element, Doubles weight) {
    const Doubles offset = element - centre, weighted = weight * offset;
    mass += weight, offsets += weighted, squares += weighted * offset;
  }

  // Until something has been added, the centre is free to move.
  INLINE void Add(const Moments& part) {
    using Bits = Vec<int64_t, kLanes<double>>;
    centre = (Doubles)((Bits)mass | (Bits)offsets | (Bits)squares) == 0 ? part.centre : centre;
    const Moments moved = part.About(centre);
    mass += moved.mass, offsets += moved.offsets, squares += moved.squares;
  }

  // Of elements whose weights differ. A light outlier as the centre would cost the others their
  // digits, so the centre follows the mean. It starts from the heavier part's, for the same reason.
  INLINE void AddUneven(const Moments& part) {
    const Doubles own = Larger(mass, -mass), other = Larger(part.mass, -part.mass);
    const Doubles step = (part.centre - centre) / Larger(own + other, Doubles{} + 0x1p-500);
    const Doubles between = own >= other ? centre + step * other : part.centre - step * own;
    const Moments a = About(between), b = part.About(between);
    *this = {a.mass + b.mass, a.offsets + b.offsets, a.squares + b.squares, between};
  }

  INLINE Moments About(Doubles other) const {
    const Doubles shift = centre - other, moved = offsets + mass * shift;
    return {mass, moved, squares + shift * (offsets + moved), other};
  }

  // `share` is 1 / mass, and `freedom` is 1 / (mass - ddof).
  INLINE Doubles Variance(Doubles share, Doubles freedom) const {
    const Doubles spread = squares - offsets * offsets * share;
    // Rounding can leave a little less than 0. More than that comes from negative weights.
    return ((spread < 0) & (spread > squares * -0x1p-30) ? Doubles{} : spread) * freedom;
  }

  Doubles mass, offsets, squares, centre;
};

}  // namespace jaxpool::JAXPOOL_WIDTH
