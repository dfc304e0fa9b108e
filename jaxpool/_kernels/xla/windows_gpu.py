"""Windows on a GPU, which is short of bandwidth: small ones write nothing but their result."""

from collections.abc import Callable, Sequence

from jax import Array, lax

from jaxpool._kernels.xla import covering
from jaxpool._kernels.xla.covering import Share, Shares
from jaxpool._kernels.xla.windows import Operands, Pass, WindowsInPasses, is_short


class GpuWindows(WindowsInPasses):
    description = "shifted slices, fused into one kernel for windows of up to 27 elements"
    single_pass_area = 27

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return function(lax.optimization_barrier(operands))

    def collect(
        self, axes: Pass, pooled: Sequence[Array], inputs: Sequence[Array], share: Share
    ) -> Shares:
        overlaps = any(axis.depth > 1 for axis in axes)
        method = covering.by_taps if overlaps and is_short(axes) else covering.by_phases
        return method(axes, pooled, inputs, share)
