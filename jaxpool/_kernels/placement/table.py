"""Which kernel unpools, and why."""

from jaxpool._kernels.common import choice
from jaxpool._kernels.common.choice import Table, always, native, reference
from jaxpool._kernels.native.calls import BYTES, FLOATS, Native
from jaxpool._kernels.placement.reference import ReferencePlacement
from jaxpool._kernels.rows import native as cpp

PLACEMENT: Table = (
    choice.NEEDS_A_CPU,
    choice.takes_only(*FLOATS, *BYTES),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
    native(always, lambda _: Native(cpp.placement)),
    reference(always, lambda _: ReferencePlacement()),
)
