// The ring driver, for windows with a stride of 1: what its plan (ring.cc) hands to its loops
// (loops/ring.cc).
#pragma once

#include "../common/widths.h"

namespace jaxpool {

// The longest window side that the driver takes. A sum along one side is kept in a running total,
// whose rounding error grows with the number of taps, so a longer side would lose digits.
constexpr int kLongestRingSide = 64;
// K neighbouring windows of side K together read 2K - 1 taps.
constexpr int kMostBlockTaps = 2 * kLongestRingSide - 1;

// The code of a tap that is padding or masked. Each axis adds its tap's number to a code, and this
// is so far below zero that it stays negative.
constexpr int32_t kAbsentCode = -(1 << 28);

// One of van Herk's blocks: up to `side` neighbouring results along one axis, made from the
// `side + results - 1` taps that they read. One call of the loop makes such a block for each
// element of `pixels` stretches. A stretch has `length` elements, which must fill a vector, and the
// next one lies `from_pixel` further on in what is read and `to_pixel` in what is written. All
// distances count elements.
struct Block {
  int side, results;
  // A winner grows by this much for each tap that it lies further along this axis.
  int32_t code_step;
  int64_t pixels, length, from_pixel, to_pixel;

  const void* taps[kMostBlockTaps];
  // For a tap that reads the source, the address of its entries in the mask. For the gradient of a
  // max or a min, the address of its winners.
  const void* beside[kMostBlockTaps];
  // Each tap's code along this axis. It is added to the code that the tap has in scratch, if any,
  // which names its winner along the axes that were pooled before.
  int32_t codes[kMostBlockTaps];
  // What each tap of a sum is multiplied by.
  double weights[kMostBlockTaps];
  // How far ahead the loop prefetches the source.
  int64_t ahead;

  // The offset of the first result, in the target or in scratch, and the distance between results.
  int64_t to, to_result;
  // How far ahead the loop prefetches the target.
  int64_t to_ahead;
  // A mean that is written to the target is divided by `divisors[result] * pixel_divisors[pixel]`.
  // A null `pixel_divisors` stands for ones.
  double divisors[kLongestRingSide];
  const double* pixel_divisors;

  // Partial results. Their codes, if they have any, lie `codes_at` lanes after their values.
  void* scratch;
  int64_t codes_at;
};

// Returns false if the quick join (loops/join.h) may have gone wrong. The plan must then make the
// whole patch again with the careful loops.
using BlockLoop = bool (*)(const Operands&, const Block&);

struct BlockLoops {
  // Indexed as `between[reads the source][writes the target]`. Where an index is 0, the loop reads
  // or writes scratch instead.
  BlockLoop between[2][2];
};

// The longest side that can have an unrolled loop of its own.
constexpr int kLongestCompiledSide = 7;

// The loops for one step, type and kind of mask. Those that are not compiled are null.
struct RingLoops {
  int64_t lanes, lane_bytes;
  bool has_codes;
  // Whether these loops are fast. If not, they are used only for masks, which the general tap loop
  // cannot read.
  bool is_tuned;
  // The loops unrolled for one side, the loops for any side, and the loops with the careful join.
  BlockLoops by_side[1 + kLongestCompiledSide], any_side, careful;
  // Fills scratch with partial results that change nothing.
  void (*fill_absent)(void* values, int64_t codes_at, int64_t count);
};

}  // namespace jaxpool
