"""How many elements windows hold, and the division that makes a sum their mean."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis, Footprint
from jaxpool._core.groups import Reduction
from jaxpool._kernels.windows.problem import Windows


def output_positions(axes: Sequence[Axis], ndim: int) -> list[Array]:
    return [axiswise.positions(axis.out, axis.position, ndim) for axis in axes]


def counts(axes: Sequence[Axis], at: Sequence[Array], for_mean: bool = False) -> Array:
    """The number of elements in the windows at `at`, or of the taps that a mean counts."""
    per_axis = (axis.count(o, for_mean) for axis, o in zip(axes, at, strict=True))
    return jnp.asarray(math.prod(per_axis), jnp.int32)


def footprint_counts(
    axes: Sequence[Axis], at: Sequence[Array], footprint: Footprint, for_mean: bool = False
) -> Array:
    """Does what `counts` does, for windows that read only the taps of a footprint."""
    if all(not isinstance(a.count(o, for_mean), Array) for a, o in zip(axes, at, strict=True)):
        return jnp.asarray(len(footprint), jnp.int32)
    chosen = np.zeros([axis.window for axis in axes], np.int32)
    chosen.flat[list(footprint)] = 1
    found = jnp.asarray(chosen)
    for axis, positions in zip(axes, at, strict=True):
        begin, end = axis.range(for_mean)
        offsets = np.arange(0, axis.extent, axis.dilation, dtype=np.int32)
        taps = axis.start(positions.reshape(-1, 1)) + offsets[None]
        found = jnp.tensordot(found, ((taps >= begin) & (taps < end)).astype(jnp.int32), (0, 1))
    return found.reshape(jnp.broadcast_shapes(*(positions.shape for positions in at)))


def of_mean(problem: Windows, ndim: int) -> Array:
    wide = dtypes.accumulator(problem.dtype)
    if problem.divisor is not None:
        return jnp.asarray(problem.divisor, wide)
    found = counts(problem.axes, output_positions(problem.axes, ndim), for_mean=True)
    return jnp.maximum(found, 1).astype(wide)


def finish_total(problem: Windows, total: Array) -> Array:
    if problem.mode is Reduction.SUM:
        return total.astype(problem.result_dtype)
    divisor = of_mean(problem, total.ndim)
    if dtypes.is_inexact(problem.dtype):
        return (total / divisor).astype(problem.dtype)
    return dtypes.cast(dtypes.round_quotient(*jnp.divmod(total, divisor), divisor), problem.dtype)


def start_spread(problem: Windows, cotangent: Array) -> Array:
    """Returns the gradient that each window passes to each of its elements: the cotangent, divided
    for a mean, in the dtype that it will be added in.
    """
    share = cotangent.astype(dtypes.accumulator(problem.dtype))
    return share / of_mean(problem, share.ndim) if problem.mode is Reduction.MEAN else share
