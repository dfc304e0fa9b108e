// Lists the widths of loops that a library holds. Compiled with each library's own flags.
#include "widths.h"

namespace jaxpool {

#define JAXPOOL_DECLARE(width)                        \
  namespace width {                                   \
  const Loops& MaxLoops(const Operands&);             \
  const Loops& SumLoops(const Operands&);             \
  void Transpose(const Lines&);                       \
  const LinkLoops& LinkLoopsFor(Type);                \
  const BoxLoops& BoxLoopsFor(Type);                  \
  const DirectLoops& DirectLoopsFor(const Operands&); \
  const RingLoops& RingLoopsFor(const Operands&);     \
  const FlatLoops& FlatLoopsFor(const Operands&);     \
  const AxisLoops& AxisLoopsFor(bool);                \
  }
JAXPOOL_DECLARE(bytes64)
JAXPOOL_DECLARE(bytes32)
JAXPOOL_DECLARE(bytes16)
JAXPOOL_DECLARE(scalar)

#define JAXPOOL_WIDTH_OF(w)                                                              \
  {w::MaxLoops,       w::SumLoops,     w::Transpose,    w::LinkLoopsFor, w::BoxLoopsFor, \
   w::DirectLoopsFor, w::RingLoopsFor, w::FlatLoopsFor, w::AxisLoopsFor}
const Width kWidths[] = {
#ifdef __AVX512F__
    JAXPOOL_WIDTH_OF(bytes64),
#endif
#ifdef __AVX2__
    JAXPOOL_WIDTH_OF(bytes32),
#endif
    JAXPOOL_WIDTH_OF(bytes16), JAXPOOL_WIDTH_OF(scalar)};

}  // namespace jaxpool
