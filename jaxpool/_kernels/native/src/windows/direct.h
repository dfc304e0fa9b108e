// The direct driver, for small windows: what its plans (direct.cc, direct_gradient.cc) hand to its
// loops (loops/direct.cc).
//
// A plan cuts a row of results into spans: runs of windows that differ only in their address. The
// plan deals with all borders, so a loop just advances a few pointers. A tap that is absent,
// because it is padding or a masked pixel, points at a constant row that changes no result.
#pragma once

#include "../common/widths.h"

namespace jaxpool {

constexpr int kMostDirectTaps = 27;

// Windows of 3x3 with strides of 1 are made three rows at a time. Such a band reads five rows
// of three taps, where three windows apart would read nine.
constexpr int kBandSide = 3;
constexpr int kBandTaps = (2 * kBandSide - 1) * kBandSide;

// The extent of a span: `pixels` stretches of `length` elements each. `length` is at least a
// vector. All distances count elements.
struct Stretches {
  int64_t pixels, length;
  // The loop prefetches `ahead` elements beyond what it reads. From `turn` elements into the span,
  // that would pass the end of the row, so it uses `ahead_after_turn` to reach the next row it
  // needs.
  int64_t ahead, turn, ahead_after_turn;
};

struct Span : Stretches {
  // Where each tap of the span's first window lies, in row-major order.
  const void* taps[kMostDirectTaps];
  // Where each tap's entry in the mask lies, if there is a mask.
  const uint8_t* masks[kMostDirectTaps];
  int64_t to;
  // For each row of results, the code of the first tap that is not padding (or -1 if all are), and
  // what a mean divides by.
  int32_t first_codes[kBandSide];
  double divisors[kBandSide];
};

// What all the spans of a problem share.
struct SpanSteps {
  int taps;
  // For each tap, the winner that a window gets if that tap wins.
  int32_t codes[kMostDirectTaps];
  int64_t from_pixel, to_pixel, to_row;
  // The stride along the width, by which a mask with one entry for each pixel is stepped.
  int64_t stride;
  // A row of values that change no result, which is read in place of a masked pixel.
  const void* identities;
};

// A gradient is made cell by cell. A cell is the elements within one stride along each axis, and it
// gathers from the few windows that reach it. Each element is written once, so none is zeroed
// first.
constexpr int kMostCellWindows = 4;

struct CellSpan : Stretches {
  const void* cotangents[kMostCellWindows];
  const uint8_t* winners[kMostCellWindows];
  // In the gradient of a sum or a mean, what each window's cotangent is multiplied by.
  double weights[kMostCellWindows];
  // Where each element's gradient is written. Elements beyond the array point at a dummy buffer.
  void* elements[kMostDirectTaps];
};

struct CellSteps {
  // `codes[w][e]` is the winner that window w holds if it chose element e of the cell.
  int32_t codes[kMostCellWindows][kMostDirectTaps];
  int64_t from_pixel, to_pixel;
};

// The code of the first tap that is present in one row of results, or -1. `present` has a bit for
// each of the span's taps.
inline int32_t FirstCode(const SpanSteps& steps, uint32_t present, int row, bool is_band) {
  constexpr uint32_t kOneWindow = (1u << kBandSide * kBandSide) - 1;
  const uint32_t own = is_band ? present >> row * kBandSide & kOneWindow : present;
  return own ? steps.codes[__builtin_ctz(own)] : -1;
}

// Returns false if it may have met a NaN, and so a careful loop must make these spans again.
using SpanLoop = bool (*)(const Operands&, const SpanSteps&, const Span*, int count);
using CellLoop = void (*)(const Operands&, const CellSteps&, const CellSpan*, int count);

// The loops for one step, type and kind of mask. Those that are not compiled are null.
struct DirectLoops {
  int64_t lanes;
  SpanLoop by_taps[1 + kMostDirectTaps], any_taps, careful;
  SpanLoop band, careful_band;
  // The gradient of disjoint windows, indexed by the number of elements in a window.
  CellLoop disjoint[1 + kMostDirectTaps];
  // The gradient of sides of 3 with strides of 2, indexed by the number of such axes.
  CellLoop overlapping[1 + 2];
};

}  // namespace jaxpool
