// The loops of max and min.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

Loops ExtremeLoops(const Operands& operands) { return MaxOrMinLoops<false>(operands); }

}  // namespace jaxpool::JAXPOOL_WIDTH
