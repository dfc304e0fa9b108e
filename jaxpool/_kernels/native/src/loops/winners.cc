// The loops of max and min that also say which element won.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

Loops WinnerLoops(const Operands& operands) { return MaxOrMinLoops<true>(operands); }

}  // namespace jaxpool::JAXPOOL_WIDTH
