// The flat driver, for few channels: what its plans (flat.cc, halving.cc) hand to its loops.
#pragma once

#include "../common/widths.h"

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

// `count` rows of the target, from row `first` of a plane on. They may run on into later planes.
struct HalvedRows {
  const void* source;
  const uint8_t* winners;  // for a gradient
  int64_t plane;           // where in those two the plane starts, which may be before them
  int64_t first, count, to;
  Axis height, width;
  double divisor;
};

// The rows of a plane that a row of windows reads, and the rows of windows that read a row of the
// plane. The stride is 1 or 2.
inline Range LinesUnder(const Axis& height, int64_t row) {
  const int64_t top = row * height.stride - height.low;
  return {std::max<int64_t>(top, 0), std::min(top + height.window, height.size)};
}
inline Range LinesOver(const Axis& height, int64_t row) {
  const int64_t padded = row + height.low, halvings = height.stride - 1;
  return {std::max<int64_t>(padded - height.window + height.stride, 0) >> halvings,
          std::min((padded >> halvings) + 1, height.out)};
}

struct HalvingLoops {
  // As a `FlatLoop` does, the quick one returns false if it may have met a NaN.
  bool (*quick)(const Operands&, const HalvedRows&);
  bool (*careful)(const Operands&, const HalvedRows&);
};

// The loops for one step and type, or null.
struct FlatLoops {
  int64_t lanes;
  FlatLoop quick, careful;
  HalvingLoops halving[1 + kFlatSide];  // by the side along the width
};

}  // namespace jaxpool
