// Lists the widths of loops that a library holds. Compiled with each library's own flags.
#include "links.h"
#include "loops.h"
#include "loops/simd.h"
#include "regions.h"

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

const RegionWidth kRegionWidths[] = {
#ifdef __AVX512F__
    bytes64::RegionLoopsFor,
#endif
#ifdef __AVX2__
    bytes32::RegionLoopsFor,
#endif
    bytes16::RegionLoopsFor,
    scalar::RegionLoopsFor,
};
void Transpose(const Lines& lines) { JAXPOOL_WIDTH::Transpose(lines); }
const LinkLoops& WidestLinkLoops(Type type, int64_t length) {
  return JAXPOOL_WIDTH::LinkLoopsFor(type, length);
}

}  // namespace jaxpool
