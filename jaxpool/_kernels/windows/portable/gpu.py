"""Windows on a GPU, which is short of memory bandwidth and not of arithmetic.

Small windows are one fused kernel of shifted slices, which writes nothing but its result. Larger
ones take a pass for each axis. The gradient of a max gathers from the saved winners, where Flax's
select-and-scatter reads the input again and needs atomic additions.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import axiswise
from jaxpool._kernels.common import fences
from jaxpool._kernels.windows.parts import covering, taps
from jaxpool._kernels.windows.parts.covering import Share, Shares
from jaxpool._kernels.windows.portable import long_sides
from jaxpool._kernels.windows.portable.passes import (
    Operands,
    Pass,
    WindowsInPasses,
    is_short,
    overlap,
)
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.problem import Windows

# A few very long windows would leave most of the device idle. So if an axis has at most `_FEW` of
# them, each is first reduced in pieces of `_PIECE` taps.
_PIECE, _FEW = 128, 32


def _are_disjoint(problem: Windows) -> bool:
    """Whether windows do not overlap and are small enough for one pass. More passes would save no
    reads, and only huge windows need them, for parallelism.
    """
    return problem.area <= 1024 and not overlap(problem.axes)


def _are_long_blocks(axes: Pass) -> bool:
    axis, *others = axes
    return not (others or axis.adaptive) and axis.window == axis.extent == axis.period >= 64


@dataclasses.dataclass(frozen=True)
class GpuWindows(WindowsInPasses):
    # Whether the arrays are on one device. Only then may the gradient use a gather operation, since
    # XLA cannot split one across devices along a pooled axis.
    is_local: bool

    description = "one fused kernel for windows that are small or do not overlap, else passes"
    single_pass_area = 27

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return fences.after_a_barrier(function, operands)

    def reduce(
        self, operands: Operands, fills: object, combine: Callable[..., object], axes: Pass
    ) -> Operands:
        """Reduces long windows by a plain reduction over a new axis. That gives each window many
        threads, where `reduce_window` gives it one.
        """
        axis = axes[0]
        is_very_long = axis.window >= 8 * _PIECE and not (axis.adaptive or self._is_staged(axes))
        if not (_are_long_blocks(axes) or (is_very_long and axis.out <= _FEW and len(axes) == 1)):
            return super().reduce(operands, fills, combine, axes)
        at = jax.tree.leaves(operands)[0].ndim + axis.position

        def by_piece(x: Array, fill: ArrayLike) -> Array:
            x = axiswise.pad(x, axis.position, 0, -axis.window % _PIECE, fill)
            return x.reshape(*x.shape[: at + 1], -1, _PIECE, *x.shape[at + 2 :])

        def by_window(x: Array, fill: ArrayLike) -> Array:
            x = taps.padded(x, axis, fill)
            if not _are_long_blocks(axes):
                starts = (axis.stride * number for number in range(axis.out))
                read = (
                    axiswise.every(x, axis.position, s, axis.window, axis.dilation) for s in starts
                )
                return jnp.stack([*read], at)
            return x.reshape(*x.shape[:at], axis.out, axis.window, *x.shape[at + 1 :])

        operands = jax.tree.map(by_window, operands, fills)
        if is_very_long:
            pieces = lax.reduce(jax.tree.map(by_piece, operands, fills), fills, combine, [at + 2])
            operands = lax.optimization_barrier(pieces)
        return lax.reduce(operands, fills, combine, [at + 1])

    def passes(self, problem: Windows) -> list[Pass]:
        return [problem.axes] if _are_disjoint(problem) else super().passes(problem)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        unrolls = problem.area <= self.single_pass_area and is_short(problem.axes)
        if _are_disjoint(problem) and not (unrolls or _are_long_blocks(problem.axes)):
            return ReferenceWindows().extreme_and_winner(problem, x)
        return super().extreme_and_winner(problem, x)

    def best_along(self, problem: Windows, axes: Pass, operands: Shares) -> Shares:
        if split := long_sides.split(axes[0]):
            of_parts = self.best_along(problem, [split.part], operands)
            return self.fence(functools.partial(split.best, problem), of_parts)
        return super().best_along(problem, axes, operands)

    def collect(self, axes: Pass, pooled: Sequence[Array], share: Share) -> Shares:
        """Collects the gradient of small overlapping windows by gathers. Padded slices would put
        each load behind a branch of its own.
        """
        if self.is_local and overlap(axes) and is_short(axes):
            return covering.by_visits(axes, pooled, share, unroll=True)
        return super().collect(axes, pooled, share)
