"""Takes the max of windows whose starts differ for each image and channel, one axis at a time.

`reduce_window` takes only a fixed stride, so the windows' taps are gathered instead. `dense` is a
`Plan` with a window at every position, and gives the geometry. `starts` has an array for each
pooled axis, of size 1 on the other pooled axes, so that whole lines are gathered.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.windows.plan import Plan
from jaxpool._primitives.steps import Runner
from jaxpool._window import execute

# A window with a longer side than this is not gathered tap by tap. Its max is taken at every
# position, and the wanted positions are gathered from that.
_MAX_TAPS = 8


def _take(array: Array, at: Array, axis: Axis) -> Array:
    return jnp.take_along_axis(array, at, axis.position, mode="clip")


def _take_load(load: Array, at: Array, axis: Axis) -> Array:
    """Does what `_take` does. For floats, which are tangents, the gather is written as the
    transpose of a segment sum, so that the gradient runs on the kernels for segments.
    """
    if not dtypes.is_inexact(load.dtype):
        return _take(load, at, axis)
    pooled = load.ndim + axis.position
    lines = [n for n in range(load.ndim) if n != pooled and at.shape[n] != load.shape[n]]
    planes = [n for n in range(load.ndim) if n != pooled and n not in lines]
    order = [*planes, pooled, *lines]
    ids = lax.squeeze(at.transpose(order), range(len(planes) + 1, load.ndim))
    problem = Rows(
        mode=Reduction.SUM,
        dtype=load.dtype,
        rows=at.shape[pooled],
        groups=axis.size,
        elements=at.shape[pooled],
        position=-1 - len(lines),
        by_offsets=False,
    )
    (taken,) = Runner()(Step.SPREAD, problem, load.transpose(order), ids)
    return taken.transpose(np.argsort(order))


def _along(dense: Plan, axis: Axis, starts: Array, x: Array, load: Array) -> tuple[Array, Array]:
    """Returns each window's max along one axis, and the entry of `load` at its winner. `load` is
    whatever should follow the winners: the elements' indices, or their tangents.
    """
    if axis.window > _MAX_TAPS:
        everywhere = execute.pool_by_plan(dataclasses.replace(dense, axes=(axis,)), x, indices=True)
        best, winner = (_take(array, starts, axis) for array in everywhere)
        return best, _take_load(load, winner, axis)
    best, carried = _take(x, starts, axis), _take_load(load, starts, axis)
    for tap in range(1, axis.window):
        found = _take(x, starts + tap, axis)
        wins = extremes.beats(True, found, best)
        best = jnp.where(wins, found, best)
        carried = jnp.where(wins, _take_load(load, starts + tap, axis), carried)
    return best, carried


def _search(dense: Plan, x: Array, starts: Sequence[Array], load: Array) -> tuple[Array, Array]:
    # The last axis is searched first, so that of several tied elements the first in row-major order
    # wins.
    for axis, at in zip(dense.axes[::-1], starts[::-1], strict=True):
        x, load = _along(dense, axis, at, x, load)
    return x, load


def indices(dense: Plan, x: Array, starts: Sequence[Array]) -> Array:
    flat = jnp.zeros((), jnp.int32)
    for axis in dense.axes:
        flat = flat * axis.size + axiswise.positions(axis.size, axis.position, x.ndim)
    return _search(dense, lax.stop_gradient(x), starts, jnp.broadcast_to(flat, x.shape))[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def values(dense: Plan, x: Array, starts: Sequence[Array]) -> Array:
    """Returns each window's max. It tracks no winner, which lets a GPU's compiler fuse all the axes
    into one kernel.
    """
    for axis, at in zip(dense.axes[::-1], starts[::-1], strict=True):
        if axis.window > _MAX_TAPS:
            x = _take(execute.pool_by_plan(dataclasses.replace(dense, axes=(axis,)), x), at, axis)
        else:
            x = functools.reduce(jnp.maximum, [_take(x, at + n, axis) for n in range(axis.window)])
    return x


@values.defjvp
def _at_the_winners(
    dense: Plan, primals: tuple[Array, Sequence[Array]], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    x, starts = primals
    # Several windows may share a winner, whose gradient is then the sum of their cotangents. The
    # tangent is widened, so that its transpose takes that sum in the wider dtype.
    best, change = _search(dense, x, starts, tangents[0].astype(dtypes.accumulator(x.dtype)))
    return best, change.astype(x.dtype)
