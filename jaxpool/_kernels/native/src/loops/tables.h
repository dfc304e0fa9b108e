// Fills in `Loops`. Every loop that is named here is compiled, for each fold and type.
#pragma once

#include "groups.h"
#include "shuffles.h"
#include "slide.h"
#include "sweep.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class Fold, class From, class To>
constexpr Loops WindowLoops() {
  using A = typename Fold::Lane;
  using Between = InScratch<Fold>;
  static_assert(kLanes<A> <= kMostLanes);
  Loops loops{};
  loops.lanes = kLanes<A>, loops.lane_bytes = sizeof(A), loops.planes = Fold::kPlanes;
  loops.source_bytes = sizeof(typename From::Element);
  loops.target_bytes = sizeof(typename To::Element);
  loops.sweep[kSourceToTarget] = RunSweep<Fold, From, To>;
  loops.sweep[kSourceToScratch] = RunSweep<Fold, From, Between>;
  loops.sweep[kScratchToScratch] = RunSweep<Fold, Between, Between>;
  loops.sweep[kScratchToTarget] = RunSweep<Fold, Between, To>;
  if constexpr (kLanes<A> > 1) {
    loops.deal = Deal<IntLike<A>, Fold::kPlanes>;
    loops.interleave = Interleave<IntLike<A>, Fold::kPlanes>;
  }
  if constexpr (Fold::kSlides) loops.slide = RunSlide<Fold>;
  return loops;
}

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
