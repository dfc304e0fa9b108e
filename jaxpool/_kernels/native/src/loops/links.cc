// The table of the loops over links.
#include "link_folds.h"
#include "link_scatters.h"
#include "link_summaries.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class T>
const LinkLoops& LinkLoopsOf() {
  static constexpr LinkLoops kLoops = [] {
    LinkLoops loops{linked::Fold<T>, linked::Dot<T>, nullptr, nullptr, nullptr};
    if constexpr (sizeof(T) <= 4) loops.summarise = linked::Summarise<T>;
    if constexpr (sizeof(T) >= 4) {
      loops.scatter = linked::ScatterAll<T>, loops.gather = linked::GatherAll<T>;
    }
    return loops;
  }();
  return kLoops;
}

const LinkLoops& LinkLoopsFor(Type type, [[maybe_unused]] int64_t length) {
  [[maybe_unused]] const int lanes = type == Type::kF64 ? kLanes<double> : kLanes<float>;
#if JAXPOOL_VECTOR_BYTES == 64
  if (length < lanes) return bytes32::LinkLoopsFor(type, length);
#elif JAXPOOL_VECTOR_BYTES == 32
  if (length < lanes) return bytes16::LinkLoopsFor(type, length);
#elif JAXPOOL_VECTOR_BYTES == 16
  if (length < lanes) return scalar::LinkLoopsFor(type, length);
#endif
  if (type == Type::kF64) return LinkLoopsOf<double>();
  if (type == Type::kBF16) return LinkLoopsOf<BF16>();
  return type == Type::kF16 ? LinkLoopsOf<F16>() : LinkLoopsOf<float>();
}

}  // namespace jaxpool::JAXPOOL_WIDTH
