"""Windows on a TPU, by `reduce_window` and select-and-scatter, as Flax pools them.

A TPU has both in hardware, and must copy an array to slice it, so the slices that suit a CPU or a
GPU would be slower. Beyond what Flax does, these kernels keep jaxpool's rules on ties, NaN and
masks.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxpool._core import axiswise, compat, dtypes
from jaxpool._core.geometry import Axis, resized
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Kernel, Problem
from jaxpool._kernels.windows.parts import divisors, taps
from jaxpool._kernels.windows.parts.covering import UNROLL_LIMIT
from jaxpool._kernels.windows.portable.passes import Operands, Pass, WindowsInPasses, overlap
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.problem import Windows

Select = Callable[[Array, Array], Array]


def _select_and_scatter(x: Array, cotangent: Array, axes: Pass, select: Select) -> Array:
    """Adds each window's cotangent at the element that `select(holder, next)` keeps."""
    from jax.extend.core.primitives import select_and_scatter_p

    window, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for axis in axes:
        at = axis.position
        window[at], strides[at], padding[at] = axis.window, axis.period, taps.padding_of(axis)
        # Select-and-scatter takes every window that fits in the padded array, which may be more
        # than `axis.out`. The extra windows get cotangents of 0.
        count = (axis.size + sum(padding[at]) - axis.window) // axis.period + 1
        cotangent = axiswise.resize(cotangent, at, count)
    scalar = jax.ShapeDtypeStruct((), x.dtype)
    return select_and_scatter_p.bind(
        x,
        cotangent,
        np.zeros((), x.dtype),
        select_jaxpr=jax.make_jaxpr(select)(scalar, scalar).jaxpr,
        select_consts=(),
        scatter_jaxpr=jax.make_jaxpr(lax.add)(scalar, scalar).jaxpr,
        scatter_consts=(),
        window_dimensions=tuple(window),
        window_strides=tuple(strides),
        padding=tuple(padding),
    )


def _try_select_and_scatter() -> None:
    x = jax.ShapeDtypeStruct((2,), np.float32)
    axes = [Axis(-1, size=2, out=2, window=1)]
    jax.jit(functools.partial(_select_and_scatter, axes=axes, select=lax.ge)).lower(x, x)


def _has_bins(axes: Pass) -> bool:
    return any(axis.adaptive for axis in axes)


def _can_select(problem: Windows) -> bool:
    """Whether select-and-scatter can express these windows. If not, the gradient uses saved
    winners.
    """
    return not compat.failure_of(_try_select_and_scatter) and not any(
        axis.dilation > 1 or axis.adaptive or axis.low < 0 or axis.high < 0 or axis.may_be_empty
        for axis in problem.axes
    )


def _gradient_dtype(problem: Windows) -> np.dtype:
    """Returns the dtype of the gradient's sums. Windows that do not overlap add nothing up, so a
    wider dtype would only cost memory traffic.
    """
    return dtypes.accumulator(problem.dtype) if overlap(problem.axes) else problem.dtype


def _holds(largest: bool, holder: Array, challenger: Array) -> Array:
    return (holder >= challenger if largest else holder <= challenger) | (holder != holder)


def _ranks(problem: Windows, x: Array, mask: Array | None) -> Array:
    """Maps `x` to floats without NaN, whose first max in a window is that window's winner.

    Each magnitude moves down to the next float. That frees +inf to stand for NaN, and -inf for
    masked elements.
    """
    x = x if problem.largest else -x
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    ranks = jnp.where(x == 0, 0, lax.bitcast_convert_type(bits - 1, x.dtype))
    ranks = jnp.where(x != x, jnp.inf, ranks)
    return ranks if mask is None else jnp.where(mask, ranks, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class TpuWindows(WindowsInPasses):
    mesh: AbstractMesh | None  # the mesh over which XLA splits the arrays, if it does
    on_tpu: bool

    description = "`reduce_window` and select-and-scatter"
    single_pass_area = 64  # for windows with more taps, one pass takes far longer to compile
    # Long windows stay one `reduce_window`, as in Flax, since stages are not known to be faster.
    shares_parts = False
    sliced_bins = UNROLL_LIMIT

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return function(operands)

    def extreme(self, problem: Windows, x: Array) -> Array:
        # Without a gradient, one pass compiles quickly for windows up to four times as large.
        if problem.area <= 4 * self.single_pass_area and not _has_bins(problem.axes):
            return self.extreme_along(problem, problem.axes, x)
        return super().extreme(problem, x)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        if _has_bins(problem.axes):
            return super().extreme_and_winner(problem, x)
        # The values and the winners are computed apart, so that XLA can drop the winners from a
        # program whose gradient uses select-and-scatter.
        return self.extreme(problem, x), ReferenceWindows().extreme_and_winner(problem, x)[1]

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        shares = cotangent.astype(dtypes.accumulator(problem.dtype))
        if problem.mode is Reduction.MEAN:
            # The barrier keeps XLA from sharing the divisor with the forward pass, which would
            # force one memory layout on both.
            shares /= lax.optimization_barrier(divisors.of_mean(problem, shares.ndim))
        shares = shares.astype(_gradient_dtype(problem))
        return self.through(self.passes(problem), self.spread_along, shares).astype(problem.dtype)

    def spread_along(self, axes: Pass, shares: Array) -> Array:
        """JAX's own gradient of a sum, which is another `reduce_window`."""
        if any(axis.adaptive or axis.dilation > 1 or axis.out == 1 for axis in axes):
            return super().spread_along(axes, shares)
        shape = resized(shares.shape, {axis.position: axis.size for axis in axes})
        zero = np.zeros((), shares.dtype)
        total = functools.partial(taps.reduce_window, fills=zero, combine=lax.add, axes=axes)
        return jax.linear_transpose(total, jax.ShapeDtypeStruct(shape, shares.dtype))(shares)[0]

    def route_from_input(self, problem: Problem) -> Kernel | None:
        return self._route if isinstance(problem, Windows) and _can_select(problem) else None

    def _route(
        self, problem: Windows, cotangent: Array, x: Array, mask: Array | None = None
    ) -> Array:
        """Computes the gradient of a max by select-and-scatter, which finds the winners again from
        `x`.

        A large window takes one pass for each axis. The partial maxima that those passes selected
        from are computed again first.
        """
        select: Select = functools.partial(_holds, problem.largest)
        ordering, passes = problem, self.passes(problem)
        if mask is not None or self.mesh is not None:
            # XLA splits a select-and-scatter across devices only if `select` is a single
            # comparison. Otherwise it gathers the arrays on each device. So `_ranks` first turns
            # `x`, its NaN and the mask into floats that `>=` alone orders rightly. The barrier
            # keeps XLA from storing those floats in a wider dtype.
            x, select = lax.optimization_barrier(_ranks(problem, x, mask)), lax.ge
            ordering = dataclasses.replace(problem, mode=Reduction.MAX)
        if not self.on_tpu and any(axis.is_padded for axis in problem.axes):
            # On other platforms XLA emulates select-and-scatter, and scans a padded window column
            # by column, which would break ties in the wrong order. One pass for each axis avoids
            # that.
            passes = [[axis] for axis in problem.axes]
        inputs = [x]
        for axes in passes[:0:-1]:
            inputs.insert(0, self.extreme_along(ordering, axes, inputs[0]))
        # The sharding constraints are put outside the dtype conversions, so that XLA can still fold
        # the conversions into the select-and-scatter.
        inputs = [self._unsplit(problem, values) for values in inputs]
        gradient = self._unsplit(problem, cotangent).astype(_gradient_dtype(problem))
        for axes, values in zip(passes, inputs, strict=True):
            gradient = _select_and_scatter(values.astype(gradient.dtype), gradient, axes, select)
            gradient = gradient.astype(problem.dtype) if axes is passes[-1] else gradient
            gradient = self._unsplit(problem, gradient)
        return gradient if mask is None else jnp.where(mask, gradient, 0)

    def _unsplit(self, problem: Windows, x: Array) -> Array:
        """Keeps XLA from splitting the pooled axes of `x`, where its select-and-scatter would be
        wrong.
        """
        if self.mesh is None:
            return x
        free = PartitionSpec.UNCONSTRAINED
        split = (None if at in problem.sizes else free for at in range(-x.ndim, 0))
        return lax.with_sharding_constraint(x, NamedSharding(self.mesh, PartitionSpec(*split)))
