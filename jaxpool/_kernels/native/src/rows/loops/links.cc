// The table of the loops over links.
#include "link_folds.h"
#include "link_scatters.h"
#include "link_summaries.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class T>
constexpr LinkLoops kLinkLoops = [] {
  LinkLoops loops{kLanes<linked::Lane<T>>, linked::Fold<T>, linked::Dot<T>};
  if constexpr (sizeof(T) <= 4) loops.summarise = linked::Summarise<T>;
  if constexpr (sizeof(T) >= 4) {
    loops.scatter = linked::ScatterAll<T>;
    loops.merge = linked::MergeScatters<T>;
    loops.divide = linked::DivideByCounts<T>;
    loops.zero_identities = linked::ZeroIdentities<T>;
  }
  return loops;
}();

const LinkLoops& LinkLoopsFor(Type type) {
  return ForFloat(type, [](auto one) -> const LinkLoops& { return kLinkLoops<decltype(one)>; });
}

}  // namespace jaxpool::JAXPOOL_WIDTH
