"""Describes whole axes to the C++ kernels, as one flat axis.

A variance and a logsumexp have a kernel of their own. For a sum or an extreme, the C++ treats the
axis as a window. A single window would occupy only one thread, so a long axis is pooled in pieces
that XLA then joins.
"""

import dataclasses
import functools
import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.geometry import Axis, Sliding, whole_axis, window_axis
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.blending import blended
from jaxpool._kernels.common.problem import Results, Run, Step
from jaxpool._kernels.native import library
from jaxpool._kernels.native.calls import integers
from jaxpool._kernels.windows.adapters.masked import spanning, with_mask
from jaxpool._kernels.windows.native import windows as windows
from jaxpool._kernels.windows.parts import divisors, winners
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.statistics.moments import WindowMoments
from jaxpool._kernels.windows.statistics.power_sums import PowerSums

Own = TypeVar("Own", bound=Windows)

_PIECE = 2**16  # about how many numbers a piece of a long axis holds, over all its channels
# The fewest positions of the axis in one piece, so that the array of the pieces' results stays
# small.
_FEWEST_ROWS = 256


def applies(problem: Windows) -> bool:
    first, last = problem.axes[0].position, problem.axes[-1].position
    return problem.is_whole and last - first < len(problem.axes)


def flattened(problem: Own) -> Own:
    return dataclasses.replace(problem, axes=(whole_axis(problem.axes[-1].position, problem.area),))


def masked(step: Step, problem: Windows, *operands: Array) -> Results:
    return with_mask(step, functools.partial(_forward, step), blended)(problem, *operands)


def _flat(problem: Windows, x: Array) -> Array:
    return lax.collapse(
        x, x.ndim + problem.axes[0].position, x.ndim + problem.axes[-1].position + 1
    )


def _measured(
    problem: Windows, x: Array, weights: Array | None, planes: int, **attributes: object
) -> Results:
    """Calls the C++ for a statistic of whole axes, which has `planes` results.

    The C++ reads a weight for each row or for each element. Examples may share their weights, so
    `sets` says which set of weights each example reads.
    """
    first, stop = x.ndim + problem.axes[0].position, x.ndim + problem.axes[-1].position + 1
    examples, rows, features = x.shape[:first], x.shape[first:stop], x.shape[stop:]
    sets, count, weighs_each_feature = jnp.zeros(0, jnp.int32), 0, False
    if weights is not None:
        own = weights.shape[:first]
        count, weighs_each_feature = math.prod(own), math.prod(weights.shape[stop:]) > 1
        sets = jnp.broadcast_to(lax.iota(jnp.int32, count).reshape(own), examples)
        each = features if weighs_each_feature else weights.shape[stop:]
        weights = jnp.broadcast_to(weights.astype(x.dtype), own + rows + each)
    kernels = library.load()
    stacked = jax.ShapeDtypeStruct((planes, *problem.pooled_shape(x.shape)), x.dtype)
    sizes = {"examples": examples, "rows": rows, "features": features}
    found = jax.ffi.ffi_call(kernels.target("whole_axis"), stacked)(
        x,
        jnp.zeros(0, x.dtype) if weights is None else weights,
        sets,
        digest=kernels.digest,
        weighs_each_feature=np.bool_(weighs_each_feature),
        **integers(sets=count, **{name: math.prod(shape) for name, shape in sizes.items()}),
        **attributes,
    )
    return tuple(found)


def moments(_: Step, problem: WindowMoments, x: Array, weights: Array | None = None) -> Results:
    numbers = {"ddof": np.float64(problem.ddof), "eps": np.float64(problem.eps)}
    return _measured(problem, x, weights, 4, statistic=problem.name, **numbers)


def exponentials(_: Step, problem: Windows, x: Array, weights: Array | None = None) -> Results:
    return _measured(problem, x, weights, 2, statistic="exponentials")


def power_sums(run: Run, step: Step, problem: PowerSums, x: Array, mask: Array) -> Results:
    """Returns a scale and the sum of `(x / scale)^p`. The C++ computes the generalised mean, and
    with that as the scale, the sum is simply the number of elements.
    """
    means = WindowMoments(
        axes=flattened(problem).axes, dtype=x.dtype, name="mean", eps=problem.floor
    )
    weights = None if mask.size == 1 else _flat(problem, spanning(mask, problem, bool))
    mean = windows.moments(step, means, _flat(problem, x), weights, problem.p or 0)
    mean = mean.reshape(problem.pooled_shape(x.shape))
    count = problem.area if weights is None else problem.sum(run, spanning(mask, problem, x.dtype))
    return scaling.norm_scale(mean), count * jnp.where(mean < jnp.inf, jnp.ones_like(mean), mean)


def _forward(step: Step, problem: Windows, x: Array) -> Results:
    at, shape, x = problem.axes[-1].position, problem.pooled_shape(x.shape), _flat(problem, x)
    rows = max(_PIECE // math.prod(x.shape[x.ndim + at + 1 :]), _FEWEST_ROWS)
    # Short axes need no pieces. Nor are sums of 16-bit floats cut up, since each piece's sum would
    # be rounded to 16 bits.
    if problem.area <= 2 * rows or (step is Step.TOTAL and x.dtype.itemsize == 2):
        results = windows.call(step, flattened(problem), x)
    else:
        results = _in_pieces(
            step, problem, window_axis(at, problem.area, Sliding(rows, rows, ceil_mode=True)), x
        )
    if not isinstance(results, tuple):
        return results.reshape(shape)
    values, rows_won = (array.reshape(shape) for array in results)
    taps = jnp.unravel_index(rows_won.astype(jnp.int32), [axis.size for axis in problem.axes])
    return values, winners.pack(problem, taps)


def _in_pieces(step: Step, problem: Windows, axis: Axis, x: Array) -> Results:
    """Pools a long axis as several windows, which the C++ can share among threads, and joins their
    results in XLA.
    """
    mode = Reduction.SUM if step is Step.TOTAL else problem.mode
    pieces = windows.call(step, dataclasses.replace(problem, axes=(axis,), mode=mode), x)
    if isinstance(pieces, tuple):
        (numbers,) = divisors.output_positions([axis], x.ndim)
        rows_won = axis.start(numbers) + pieces[1].astype(jnp.int32)
        return extremes.first_extreme_over(
            pieces[0], rows_won, None, problem.largest, [axis.position]
        )
    if step is Step.EXTREME:
        return extremes.extreme_over(pieces, problem.largest, [axis.position], may_drop_nan=True)
    total = pieces.sum(axis.position, pieces.dtype, keepdims=True)
    return divisors.finish_total(flattened(problem), total)
