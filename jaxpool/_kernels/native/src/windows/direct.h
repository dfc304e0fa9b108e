// The direct driver, for small windows: what its plans (direct.cc, direct_gradient.cc) hand to its
// loops (loops/direct.cc).
//
// A plan cuts a row into spans, within which nothing changes but the address. It settles all the
// borders, so a loop only runs down a few pointers. A tap that is absent, because it is padding or
// a masked pixel, points at a constant row that changes no result.
#pragma once

#include "../common/widths.h"

namespace jaxpool {

constexpr int kMostDirectTaps = 27;

// Windows of 3x3 with strides of 1 are made three rows at a time. Such a band reads five rows
// of three taps, where three windows apart would read nine.
constexpr int kBandSide = 3;
constexpr int kBandTaps = (2 * kBandSide - 1) * kBandSide;

// `pixels` stretches of `length` elements, which is at least a vector. Distances count elements.
struct Stretches {
  int64_t pixels, length;
  // The memory that is needed next lies `ahead` further on. From `turn` elements into the span
  // that would pass the end of the row, and it lies `ahead_after_turn` further on.
  int64_t ahead, turn, ahead_after_turn;
};

struct Span : Stretches {
  const void* taps[kMostDirectTaps];      // in row-major order
  const uint8_t* masks[kMostDirectTaps];  // if there is a mask: of each element, or of each pixel
  int64_t to;
  // For each row of results: the code of the first tap that is no padding, or -1; a mean's divisor.
  int32_t first_codes[kBandSide];
  double divisors[kBandSide];
};

// What all the spans of a problem share.
struct SpanSteps {
  int taps;
  int32_t codes[kMostDirectTaps];  // the winner that names each tap
  int64_t from_pixel, to_pixel, to_row;
  int64_t stride;          // between windows, in a mask of pixels
  const void* identities;  // what a masked pixel is read from
};

// A gradient is made cell by cell. A cell is the elements within one stride along each axis, and it
// gathers from the few windows that reach it. Each element is written once, so none is zeroed
// first.
constexpr int kMostCellWindows = 4;

struct CellSpan : Stretches {
  const void* cotangents[kMostCellWindows];
  const uint8_t* winners[kMostCellWindows];
  double weights[kMostCellWindows];  // for a sum or a mean
  void* elements[kMostDirectTaps];   // those beyond the array point at scratch
};

struct CellSteps {
  // The winner with which a window names an element of the cell.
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
  CellLoop disjoint[1 + kMostDirectTaps];  // by their number of elements
  CellLoop overlapping[1 + 2];          // sides of 3 and strides of 2, by their number of axes
};

}  // namespace jaxpool
