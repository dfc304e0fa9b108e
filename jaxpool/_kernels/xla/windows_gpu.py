"""Windows on a GPU, which is short of bandwidth: small ones write nothing but their result."""

from collections.abc import Callable, Sequence

from jax import Array, lax

from jaxpool._kernels.problems import Windows
from jaxpool._kernels.xla import covering
from jaxpool._kernels.xla.covering import Share, Shares
from jaxpool._kernels.xla.windows import (
    Operands,
    Pass,
    WindowsInPasses,
    can_transpose,
    is_short,
    overlap,
    transposed_sum,
)


class GpuWindows(WindowsInPasses):
    description = "shifted slices, fused into one kernel for windows of up to 27 elements"
    single_pass_area = 27
    sliced_bins = covering.UNROLL_LIMIT

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return function(lax.optimization_barrier(operands))

    def passes(self, problem: Windows) -> list[Pass]:
        # Without overlap, more passes would save no reads.
        if problem.area <= 64 and is_short(problem.axes) and not overlap(problem.axes):
            return [problem.axes]
        return super().passes(problem)

    def spread_along(self, axes: Pass, shares: Array) -> Array:
        if max(axis.depth for axis in axes) > covering.UNROLL_LIMIT and can_transpose(axes):
            return transposed_sum(axes, shares)
        return super().spread_along(axes, shares)

    def collect(
        self, axes: Pass, pooled: Sequence[Array], inputs: Sequence[Array], share: Share
    ) -> Shares:
        if overlap(axes) and is_short(axes):
            return covering.by_taps(axes, pooled, inputs, share)
        return super().collect(axes, pooled, inputs, share)
