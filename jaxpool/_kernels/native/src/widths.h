// The widths of vector that loops/ is compiled for, each into a namespace of its own.
#pragma once

#include "problems.h"

namespace jaxpool {

struct Loops;
struct LinkLoops;
struct RegionLoops;
struct Lines;

struct Width {
  const Loops& (*max_loops)(const Operands&);  // for the steps that find extremes
  const Loops& (*sum_loops)(const Operands&);  // for the others
  void (*transpose)(const Lines&);
  const LinkLoops& (*link_loops)(Type);
  const RegionLoops& (*region_loops)(Type);
};
// A library's widths, from its widest down to one lane. The narrower ones serve short stretches.
extern const Width kWidths[];
constexpr int kMostWidths = 4;

// The widest loops of a `kind` whose vectors fit in `length` elements.
template <class Kind>
const auto& Widest(Kind Width::* kind, Type type, int64_t length) {
  const Width* width = kWidths;
  while ((width->*kind)(type).lanes > length) ++width;
  return (width->*kind)(type);
}

}  // namespace jaxpool
