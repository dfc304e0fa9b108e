// The flat driver, for few channels: what its plan (flat.cc) hands to its loops (loops/flat.cc).
#pragma once

#include "../widths.h"

namespace jaxpool {

constexpr int kFlatSide = 3;

// An element's entry in the table of borders says on which sides its window reaches padding.
enum Border : uint8_t { kLeftBorder = 1, kRightBorder = 2, kTopBorder = 4, kBottomBorder = 8 };

// `length` consecutive elements of the array, which is at least a vector. The loop also reads one
// row and one pixel before and after them.
struct FlatStretch {
  const void* source;
  const uint8_t* winners;  // for a gradient
  const uint8_t* borders;
  const uint8_t* counts;  // what a mean divides each element by; if null, all by `divisor`
  double divisor;
  int64_t to, length, pixel, row;
  int32_t row_code;  // what one row adds to a winner
};

// Returns false if it may have met a NaN, and so the careful loop must make the stretch again.
using FlatLoop = bool (*)(const Operands&, const FlatStretch&);

// The loops for one step and type, or null.
struct FlatLoops {
  int64_t lanes;
  FlatLoop quick, careful;
};

}  // namespace jaxpool
