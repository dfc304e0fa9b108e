// The state of a mean and a variance, for windows and for groups of rows alike.
//
// Sums are of offsets from one of the elements, in float64. No square of a float32 overflows there,
// equal elements give exactly 0, and the variance's cancellation is bounded by their number.
#pragma once

#include "simd.h"

namespace jaxpool::JAXPOOL_WIDTH {

using Doubles = Vec<double, kLanes<double>>;

struct Moments {
  INLINE Moments(Doubles mass = Doubles{}, Doubles offsets = Doubles{}, Doubles squares = Doubles{},
                 Doubles centre = Doubles{})
      : mass(mass), offsets(offsets), squares(squares), centre(centre) {}

  INLINE void Add(Doubles element) {
    const Doubles offset = element - centre;
    offsets += offset, squares += offset * offset;
  }

  // Until something has been added, the centre is free to move.
  INLINE void Add(const Moments& part) {
    using Bits = Vec<int64_t, kLanes<double>>;
    centre = (Doubles)((Bits)mass | (Bits)offsets | (Bits)squares) == 0 ? part.centre : centre;
    const Doubles shift = part.centre - centre, moved = part.offsets + part.mass * shift;
    mass += part.mass, offsets += moved;
    squares += part.squares + shift * (part.offsets + moved);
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
