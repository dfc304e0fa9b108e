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

// With 3x3 windows and strides of 1, three rows of results are made together, as a band. One column
// of a band reads five rows of three taps, where its three windows made separately would read nine.
constexpr int kBandSide = 3;
constexpr int kBandTaps = (2 * kBandSide - 1) * kBandSide;

// The extent of a span: `pixels` stretches of `length` elements each. `length` is at least a
// vector. All distances count elements.
struct Stretches {
  int64_t pixels, length;
  // The loop prefetches `ahead` elements beyond what it reads. Once it is `turn` elements into the
  // span, that address would lie past the end of a row. It then uses `ahead_after_turn`, which
  // skips to the next row that it will read.
  int64_t ahead, turn, ahead_after_turn;
};

struct Span : Stretches {
  // Where each tap of the span's first window lies, in row-major order.
  const void* taps[kMostDirectTaps];
  // Where each tap's entry in the mask lies, if there is a mask.
  const uint8_t* masks[kMostDirectTaps];
  // The offset of the span's first result in the target.
  int64_t to;
  // These have one entry for each row of results: three in a band, and otherwise one. They are the
  // code of the first tap that is not padding (or -1 if all taps are), and what a mean divides by.
  int32_t first_codes[kBandSide];
  double divisors[kBandSide];
};

// What all the spans of a problem share.
struct SpanSteps {
  int taps;
  // For each tap, the winner that a window gets if that tap wins.
  int32_t codes[kMostDirectTaps];
  // The distances, in elements, between neighbouring windows in the source, between their results,
  // and between rows of results.
  int64_t from_pixel, to_pixel, to_row;
  // The stride along the width. A mask that has one entry for each pixel advances by this much from
  // one window to the next.
  int64_t stride;
  // A row of values that change no result, which is read in place of a masked pixel.
  const void* identities;
};

// A gradient is made cell by cell. A cell is a box of elements, one stride long along each axis,
// and it gathers from the windows that reach it, of which there are at most this many. Each element
// is written exactly once, so the gradient need not be zeroed first.
constexpr int kMostCellWindows = 4;

// A run of cells in one row that differ only in their address. The pointers are the first cell's.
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

// The code of the first tap that is present in a window, or -1 if none is. `present` has a bit for
// each of the span's taps. In a band, `row` picks one of the three windows, whose nine bits start
// at bit `3 * row`.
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
  // The gradient of windows with a side of 3 and a stride of 2 along one or two axes, indexed by
  // the number of those axes.
  CellLoop overlapping[1 + 2];
};

}  // namespace jaxpool
