// Lists the widths of loops that a library holds. Compiled with each library's own flags.
#include "loops.h"

namespace jaxpool {

#define JAXPOOL_WIDTH_OF(width) {width::MaxLoops, width::SumLoops}

const Width kWidths[] = {
#ifdef __AVX512F__
    JAXPOOL_WIDTH_OF(bytes64),
#endif
#ifdef __AVX2__
    JAXPOOL_WIDTH_OF(bytes32),
#endif
    JAXPOOL_WIDTH_OF(bytes16),
    JAXPOOL_WIDTH_OF(scalar),
};

}  // namespace jaxpool
