// The widths of vector that loops/ is compiled for, each into a namespace of its own.
#pragma once

#include "problems.h"

namespace jaxpool {

struct Loops;
struct LinkLoops;
struct RegionLoops;
struct Lines;
struct DirectLoops;
struct RingLoops;
struct FlatLoops;
struct AxisLoops;

struct Width {
  const Loops& (*max_loops)(const Operands&);  // for the steps that find extremes
  const Loops& (*sum_loops)(const Operands&);  // for the others
  void (*transpose)(const Lines&);
  const LinkLoops& (*link_loops)(Type);
  const RegionLoops& (*region_loops)(Type);
  const DirectLoops& (*direct_loops)(const Operands&);
  const RingLoops& (*ring_loops)(const Operands&);
  const FlatLoops& (*flat_loops)(const Operands&);
  const AxisLoops& (*axis_loops)(bool weighs_each_column);
};
// A library's widths, from its widest down to one lane. The narrower ones serve short stretches.
extern const Width kWidths[];
constexpr int kMostWidths = 4;

// The widest loops of a `kind` whose vectors fit in `length` elements. `key` is what that kind is
// looked up by: a type, or the operands.
template <class Kind, class Key>
const auto& Widest(Kind Width::* kind, const Key& key, int64_t length) {
  const Width* width = kWidths;
  while ((width->*kind)(key).lanes > length) ++width;
  return (width->*kind)(key);
}

}  // namespace jaxpool
