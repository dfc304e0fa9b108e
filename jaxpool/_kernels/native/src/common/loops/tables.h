// Fills in `Loops`. Every loop that is named here is compiled, for each fold and type.
#pragma once

#include "groups.h"
#include "shuffles.h"
#include "slide.h"
#include "sweep.h"

namespace jaxpool::JAXPOOL_WIDTH {

// Fills in one pass's loops: one for any number of taps, and an unrolled one for each number up to
// kUnrolled.
template <class Fold, class From, class To, int kUnrolled>
constexpr void SetSweeps(Loops& loops, Pass pass) {
  if constexpr (kSpecialised && kUnrolled >= Fold::kFewestUnrolledTaps) {
    loops.sweep[pass][kUnrolled] = RunSweep<Fold, From, To, kUnrolled>;
    SetSweeps<Fold, From, To, kUnrolled - 1>(loops, pass);
  } else {
    loops.sweep[pass][0] = RunSweep<Fold, From, To, 0>;
  }
}

// The table of loops for one fold. With kUnrolls, which only the commonest types set, it also has
// unrolled loops: for up to 4 taps from source to target, and up to 3 in passes through scratch.
template <class Fold, class From, class To, bool kUnrolls = false>
constexpr Loops WindowLoops() {
  using A = typename Fold::Lane;
  using Between = InScratch<Fold>;
  constexpr int kWindow = kUnrolls ? kMostUnrolledTaps : 0, kSide = kUnrolls ? 3 : 0;
  static_assert(kLanes<A> <= kMostLanes);
  Loops loops{};
  loops.lanes = kLanes<A>, loops.lane_bytes = sizeof(A), loops.planes = Fold::kPlanes;
  loops.source_bytes = sizeof(typename From::Element);
  loops.target_bytes = sizeof(typename To::Element);
  SetSweeps<Fold, From, To, kWindow>(loops, kSourceToTarget);
  SetSweeps<Fold, From, Between, kSide>(loops, kSourceToScratch);
  SetSweeps<Fold, Between, Between, kSide>(loops, kScratchToScratch);
  SetSweeps<Fold, Between, To, kSide>(loops, kScratchToTarget);
  if constexpr (kLanes<A> > 1) {
    loops.deal = Deal<IntLike<A>, Fold::kPlanes>;
    loops.interleave = Interleave<IntLike<A>, Fold::kPlanes>;
  }
  if constexpr (Fold::kSlides) loops.slide = RunSlide<Fold>;
  return loops;
}

// These two add the loops over groups of rows to a table: for pooling, and for its gradient.
template <class Fold, class From, class To>
constexpr Loops WithForwardGroups(Loops loops) {
  loops.run_groups = FoldGroups<Fold, From, To>;
  loops.fold_chunk = FoldChunk<Fold, From>;
  return loops;
}

template <class Fold, class From, class To>
constexpr Loops WithBackwardGroups(Loops loops) {
  loops.run_groups = SpreadGroups<Fold, From, To>;
  return loops;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
