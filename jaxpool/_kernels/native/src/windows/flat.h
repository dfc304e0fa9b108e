// The flat driver, for few channels: what its plans (flat.cc, halving.cc) hand to its loops.
#pragma once

#include "../common/widths.h"

namespace jaxpool {

constexpr int kFlatSide = 3;

// An element's entry in the table of borders says on which sides its window reaches padding.
enum Border : uint8_t { kLeftBorder = 1, kRightBorder = 2, kTopBorder = 4, kBottomBorder = 8 };

// One call of a flat loop, which makes `length` consecutive elements of the target. They must fill
// a vector. The loop reads the same elements of the source, and a margin of one row plus one pixel
// on each side of them.
struct FlatStretch {
  const void* source;
  // The forward pass's winners, which only the gradient of a max or a min reads.
  const uint8_t* winners;
  // The `Border` bits of each element.
  const uint8_t* borders;
  // What a mean divides each result by. If this is null, all are divided by `divisor`.
  const uint8_t* counts;
  double divisor;
  // `to` is the stretch's offset in the target. `pixel` and `row` are the numbers of elements in
  // one pixel and in one row.
  int64_t to, length, pixel, row;
  // A winner grows by this much for each row that it lies further down its window.
  int32_t row_code;
};

// Returns false if it may have met a NaN, and so the careful loop must make the stretch again.
using FlatLoop = bool (*)(const Operands&, const FlatStretch&);

// One call of a halving loop (halving.cc). It makes `count` rows of the target, starting at row
// `first` of a plane, and may run on into later planes.
struct HalvedRows {
  const void* source;
  // The forward pass's winners, which only the gradient of a max or a min reads.
  const uint8_t* winners;
  // The offset from `source` and `winners` to the start of the plane that holds row `first`. It is
  // negative if they point into the middle of that plane.
  int64_t plane;
  int64_t first, count, to;
  Axis height, width;
  double divisor;
};

// `LinesUnder` gives the rows of the input that row `row` of the windows reads. `LinesOver` gives
// the rows of windows that read row `row` of the input. The stride must be 1 or 2, since
// `LinesOver` divides by it with a shift of `stride - 1` bits.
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

// The loops for one step and type. Those that are not compiled are null.
struct FlatLoops {
  int64_t lanes;
  FlatLoop quick, careful;
  // These are indexed by the window's side along the width.
  HalvingLoops halving[1 + kFlatSide];
};

}  // namespace jaxpool
