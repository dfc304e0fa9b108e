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

// Up to `side` neighbouring results along one axis, from the `side + results - 1` taps that they
// read. It is repeated over `pixels` stretches of `length` elements, which is at least a vector.
// Distances count elements.
struct Block {
  int side, results;
  int32_t code_step;  // what one tap along this axis adds to a winner
  int64_t pixels, length, from_pixel, to_pixel;

  const void* taps[kMostBlockTaps];
  // Of taps in the source: each element's mask if there is one, or a gradient's winners.
  const void* beside[kMostBlockTaps];
  int32_t codes[kMostBlockTaps];   // added to what the tap holds
  double weights[kMostBlockTaps];  // of a sum's taps
  int64_t ahead;                   // how far on in the source lies the memory that is needed next

  int64_t to, to_result;  // within the target or the scratch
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
  BlockLoop between[2][2];  // [reads the source][writes the target]
};

constexpr int kLongestCompiledSide = 7;

// The loops for one step, type and kind of mask. Those that are not compiled are null.
struct RingLoops {
  int64_t lanes, lane_bytes;
  bool has_codes;
  bool is_tuned;  // otherwise these loops only serve to read a mask
  BlockLoops by_side[1 + kLongestCompiledSide], any_side, careful;
  // Fills scratch with partial results that change nothing.
  void (*fill_absent)(void* values, int64_t codes_at, int64_t count);
};

}  // namespace jaxpool
