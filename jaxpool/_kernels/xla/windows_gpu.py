"""Windows on a GPU, which is short of bandwidth: small ones write nothing but their result."""

from collections.abc import Callable, Sequence

from jax import Array, lax

from jaxpool._kernels.xla import covering
from jaxpool._kernels.xla.covering import Share, Shares
from jaxpool._kernels.xla.windows import Operands, Pass, WindowsInPasses, is_short


class GpuWindows(WindowsInPasses):
    description = "shifted slices, fused into one kernel for windows of up to 27 elements"
    single_pass_area = 27
    sliced_bins = covering.UNROLL_LIMIT

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return function(lax.optimization_barrier(operands))

    def collect(
        self, axes: Pass, pooled: Sequence[Array], inputs: Sequence[Array], share: Share
    ) -> Shares:
        if any(axis.depth > 1 for axis in axes) and is_short(axes):
            return covering.by_taps(axes, pooled, inputs, share)
        return super().collect(axes, pooled, inputs, share)
