// A stray is a link whose source row lies past the end of the table that rows are gathered from.
// Its group's sum must be NaN, as it is with `jnp.take`. The inner loops just skip such links, and
// the NaN is written afterwards. So the usual call, which has no strays, pays only for one pass
// over its row numbers.
#pragma once

#include <algorithm>
#include <cmath>

#include "../common/jobs.h"
#include "link_lists.h"

namespace jaxpool {

inline bool HasStrays(const Links& links) {
  if (!links.from.marks) return false;
  // This pass runs on one thread before the job starts, so it must be fast. It is written with
  // vectors, since the compiler would not use them by itself.
  typedef int32_t Four __attribute__((vector_size(16), aligned(4)));
  const int32_t* const rows = links.from.marks;
  const int32_t last_row = links.from.rows - 1;
  const int64_t count = links.batch * links.count;
  Four are_past{};
  int64_t at = 0;
  for (; at + 8 <= count; at += 8) {
    const Four* const eight = reinterpret_cast<const Four*>(rows + at);
    are_past |= (eight[0] > last_row) | (eight[1] > last_row);
  }
  for (; at < count; ++at) are_past[0] |= rows[at] > last_row;
  return are_past[0] | are_past[1] | are_past[2] | are_past[3];
}

// Writes NaN into the sum of each group that holds a stray. Heads in which the stray's guard is 0
// are left alone, since it does not count there.
template <class A>
void MarkStrays(Links links, A* target) {
  const auto ids = UseIds(links, links.to);
  const A* const guards = static_cast<const A*>(links.guards);
  for (int64_t link = 0; link < links.batch * links.count; ++link) {
    const int32_t group = links.to.marks[link];
    if (links.from.marks[link] < links.from.rows || !IsRow(group, links.to.rows)) continue;
    A* const sums = target + (link / links.count * links.to.rows + group) * links.features();
    for (int64_t head = 0; head < links.heads; ++head) {
      if (guards && guards[link * links.heads + head] == 0) continue;
      std::fill_n(sums + head * links.width, links.width, NAN);
    }
  }
}

// Wraps the job `sums`, which writes `target`. If there are strays, all of it runs as one task, so
// that the NaN is certain to be written after the sums.
inline Job WithNaNForStrays(Job sums, const Links& links, void* target) {
  if (!HasStrays(links)) return sums;
  const auto run = [sums, links, target](Range) {
    sums.run({0, sums.tasks});
    if (links.type == Type::kF64) {
      MarkStrays(links, static_cast<double*>(target));
    } else {
      MarkStrays(links, static_cast<float*>(target));
    }
  };
  return {1, run};
}

}  // namespace jaxpool
