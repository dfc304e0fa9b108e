// The ring driver, for windows with a stride of 1: what its plan (ring.cc) hands to its loops
// (loops/ring.cc).
#pragma once

#include "../common/widths.h"

namespace jaxpool {

// A block adds up to this many taps in one running total, so a longer side would cost digits.
constexpr int kLongestRingSide = 64;
constexpr int kMostBlockTaps = 2 * kLongestRingSide - 1;

// The code of a tap that is absent. It stays negative whatever the axes add to it.
constexpr int32_t kAbsentCode = -(1 << 28);

// One of van Herk's blocks: up to `side` neighbouring results along one axis, made from the `side +
// results - 1` taps that they read. The loop repeats it over `pixels` stretches of `length`
// elements, which must fill a vector. All distances count elements.
struct Block {
  int side, results;
  // A winner grows by this much for each tap that it lies further along this axis.
  int32_t code_step;
  int64_t pixels, length, from_pixel, to_pixel;

  const void* taps[kMostBlockTaps];
  // For taps that lie in the source: where their mask lies, or for a gradient their winners.
  const void* beside[kMostBlockTaps];
  // Each tap's own code, which is added to the winner that it brings from earlier axes.
  int32_t codes[kMostBlockTaps];
  // What each tap of a sum is multiplied by.
  double weights[kMostBlockTaps];
  // How far ahead the loop prefetches the source.
  int64_t ahead;

  // The offset of the first result, in the target or in scratch, and the distance between results.
  int64_t to, to_result;
  int64_t to_ahead;
  // In the target, a mean is divided by one factor for each result and one for each pixel.
  double divisors[kLongestRingSide];
  const double* pixel_divisors;

  // Partial results. Their codes, if they have any, lie `codes_at` lanes after their values.
  void* scratch;
  int64_t codes_at;
};

// Returns false if a careful loop must make the whole patch again.
using BlockLoop = bool (*)(const Operands&, const Block&);

struct BlockLoops {
  // The first index says whether the loop reads the source, and the second whether it writes the
  // target. Otherwise it uses scratch.
  BlockLoop between[2][2];
};

constexpr int kLongestCompiledSide = 7;

// The loops for one step, type and kind of mask. Those that are not compiled are null.
struct RingLoops {
  int64_t lanes, lane_bytes;
  bool has_codes;
  // Whether these loops are fast. If not, they are used only for masks, which the general tap loop
  // cannot read.
  bool is_tuned;
  BlockLoops by_side[1 + kLongestCompiledSide], any_side, careful;
  // Fills scratch with partial results that change nothing.
  void (*fill_absent)(void* values, int64_t codes_at, int64_t count);
};

}  // namespace jaxpool
