// The inner loops are compiled once for each width of vector. A `Width` gives access to all the
// loops of one width, and `Widest` picks the width for a piece of work.
#pragma once

#include "problems.h"

namespace jaxpool {

struct Loops;
struct LinkLoops;
struct BoxLoops;
struct Lines;
struct DirectLoops;
struct RingLoops;
struct FlatLoops;
struct AxisLoops;

struct Width {
  // The loops of the steps that find a max or a min.
  const Loops& (*max_loops)(const Operands&);
  // The loops of all other steps: sums, moments and every gradient.
  const Loops& (*sum_loops)(const Operands&);
  void (*transpose)(const Lines&);
  const LinkLoops& (*link_loops)(Type);
  const BoxLoops& (*box_loops)(Type);
  const DirectLoops& (*direct_loops)(const Operands&);
  const RingLoops& (*ring_loops)(const Operands&);
  const FlatLoops& (*flat_loops)(const Operands&);
  const AxisLoops& (*axis_loops)(bool weighs_each_column);
};
// A library's widths, from its widest down to one lane. The narrower ones serve short stretches.
extern const Width kWidths[];
constexpr int kMostWidths = 4;

// The widest loops of one `kind`, such as `&Width::link_loops`, whose vectors fit in `length`
// elements. `key` is the argument of the function that `kind` names: a type, or the operands.
template <class Kind, class Key>
const auto& Widest(Kind Width::* kind, const Key& key, int64_t length) {
  const Width* width = kWidths;
  while ((width->*kind)(key).lanes > length) ++width;
  return (width->*kind)(key);
}

}  // namespace jaxpool
