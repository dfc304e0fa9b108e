"""Describes windows to the C++ kernels."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import ordering, ranks
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import guarded
from jaxpool._core.types import Shape
from jaxpool._kernels.common.blending import blended
from jaxpool._kernels.common.problem import Results, Step
from jaxpool._kernels.native import calls, library
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.windows.adapters.masked import with_mask
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.statistics.moments import VarianceSlopes, WindowMoments
from jaxpool._kernels.windows.statistics.quantiles import WindowQuantiles

# These three must equal the C++ constants of the same names, in src/handlers/windows.h,
# src/windows/direct.h and src/windows/ring.h.
# The fewest channels for which the C++ reads one weight or mask entry for a whole pixel.
_FEWEST_SHARING = 8
_MOST_DIRECT_TAPS = 27  # the most taps in a window that the direct driver takes
_LONGEST_RING_SIDE = 64  # the longest side of a window that the ring driver takes


def call(step: Step, problem: Windows, data: Array, *rest: Array) -> Any:
    attributes = _attributes(problem, calls.input_shape(step, problem, data))
    return calls.call("windows", attributes, step, problem, data, *rest)


def masked(step: Step, problem: Windows, *operands: Array) -> Results:
    """Runs any step. A max or a min may have a mask as its second operand."""
    if step in (Step.EXTREME, Step.EXTREME_AND_WINNER) and len(operands) == 2:
        x, mask = operands
        if _reads_a_mask(problem, x):
            attributes, mask = _attributes(problem, x.shape), _as_read(mask, problem, x)
            return calls.call("masked_windows", attributes, step, problem, x, mask)
    return with_mask(step, functools.partial(call, step), blended)(problem, *operands)


def _reads_a_mask(problem: Windows, x: Array) -> bool:
    """Whether the direct or the ring driver takes the windows, as only those two read a mask.

    This follows `DirectTakes` and `RingTakes` in src/windows. Other windows pool a masked copy.
    """
    axes = _active(problem)
    channels = math.prod(x.shape[x.ndim + axes[-1].position + 1 :])
    fills_vectors = channels >= (16 if x.dtype.itemsize == 1 else 8)
    is_plain = problem.is_uniform and all(
        not (axis.adaptive or axis.boundary) and axis.dilation == 1 and axis.stop == axis.size
        for axis in axes
    )
    if not (fills_vectors and is_plain):
        return False
    if problem.area <= _MOST_DIRECT_TAPS and problem.winner_dtype.itemsize == 1:
        return True
    slides = all(
        axis.period == 1
        and 2 <= axis.window <= _LONGEST_RING_SIDE
        and 0 <= axis.low < axis.window
        and 0 <= axis.reach - axis.size < axis.window
        for axis in axes
    )
    return slides and rank(problem) == len(axes) and problem.winner_dtype.itemsize <= 2


def _as_read(weights: Array, problem: Windows, x: Array) -> Array:
    """Broadcasts a mask or weights to a layout that the C++ reads: one entry for each element, or
    one for each pixel if many channels share it.
    """
    after = x.ndim + _active(problem)[-1].position + 1
    weights = lax.broadcast_to_rank(weights, x.ndim)
    channels, apart = math.prod(x.shape[after:]), math.prod(weights.shape[after:])
    is_shared = apart == 1 and channels >= _FEWEST_SHARING
    shape = x.shape[:after] + weights.shape[after:] if is_shared else x.shape
    return jnp.broadcast_to(weights if weights.dtype == bool else weights.astype(x.dtype), shape)


def _call_moments(
    problem: WindowMoments,
    gradient: str,
    result: jax.ShapeDtypeStruct,
    source: Array,
    x: Array,
    weights: Array | None,
    slopes: Array | None = None,
    power: int = 0,
) -> Array:
    none, kernels = jnp.zeros(0, x.dtype), library.load()
    each = none if weights is None else _as_read(weights, problem, x)
    backward = (none, none.astype(np.uint8)) if slopes is None else (x, slopes)
    return jax.ffi.ffi_call(kernels.target("moments"), result)(
        source,
        each,
        *backward,
        digest=kernels.digest,
        moment=problem.name,
        gradient=gradient,
        ddof=np.float64(problem.ddof),
        eps=np.float64(problem.eps),
        power=np.int64(power),
        by_weights=np.bool_(isinstance(problem, VarianceSlopes) and problem.by),
        **_attributes(problem, x.shape),
    )


def moments(
    _: Step, problem: WindowMoments, x: Array, weights: Array | None = None, power: int = 0
) -> Array:
    """Calls the C++ for the mean or variance of windows. With a `power`, the mean is the
    generalised mean of `max(x, eps)`.
    """
    result = jax.ShapeDtypeStruct(problem.pooled_shape(x.shape), x.dtype)
    return _call_moments(problem, "none", result, x, x, weights, power=power)


def gradient_of_variance(
    _: Step, problem: VarianceSlopes, cotangent: Array, x: Array, weights: Array | None = None
) -> Array:
    """Computes the gradient of a variance in two calls of the C++.

    The first finds a few float64 coefficients for each window. They are passed on as bytes, since
    JAX may have 64-bit types turned off. The second turns them and the cotangent into each
    element's gradient.
    """
    planes = 2 if weights is None or weights.dtype == bool else 3
    doubles = jax.ShapeDtypeStruct((8 * planes, *cotangent.shape), np.uint8)
    slopes = _call_moments(problem, "slopes", doubles, x, x, weights)
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    x = guarded(x, weights) if weights is not None and problem.by else x
    return _call_moments(problem, "of_slopes", result, cotangent, x, weights, slopes)


def quantiles(
    _: Step, problem: WindowQuantiles, x: Array, present: Array, count: Array | None = None
) -> Results:
    keys = ordering.keys(jnp.where(x == 0, 0, x))  # so that -0.0 ties with 0.0
    kernels, shape = library.load(), problem.pooled_shape(x.shape)
    stacked = jax.ShapeDtypeStruct((4 if problem.with_winners else 2, *shape), np.int32)
    found = jax.ffi.ffi_call(kernels.target("quantiles"), stacked)(
        jnp.where(present, keys, np.iinfo(np.int32).min),
        digest=kernels.digest,
        winners=np.bool_(problem.with_winners),
        quantile=np.int64(ranks.scaled(problem.q)),
        **_attributes(problem, x.shape),
    )
    values = ordering.floats(found[: problem.neighbours], x.dtype)
    winners = found[2 : 2 + problem.neighbours].astype(problem.winner_dtype)
    return problem.value([*values], count), *winners


def rank(problem: Windows) -> int:
    """How many axes the C++ would pool."""
    return len(_span(problem))


def _active(problem: Windows) -> list[Axis]:
    return [axis for axis in problem.axes if not axis.is_identity] or [problem.axes[-1]]


def _span(problem: Windows) -> list[Axis | slice]:
    """Returns the axes as the C++ sees them: each axis that is really pooled, and a slice for each
    run of other axes between two of those.
    """
    active = _active(problem)
    span: list[Axis | slice] = [active[0]]
    for before, axis in itertools.pairwise(active):
        if axis.position > before.position + 1:
            span.append(slice(before.position + 1, axis.position))
        span.append(axis)
    return span


def _fields(axis: Axis, shift: int = 0, field: int = 0, binomial: bool = False) -> Attributes:
    """Returns the attributes that describe one axis to `ReadAxis` in the C++."""
    count_begin, count_end = axis.counted_range
    return {
        **integers(size=axis.size, out=axis.out, window=axis.window),
        **integers(stride=axis.period, dilation=axis.dilation, low=axis.low, stop=axis.stop),
        **integers(count_begin=count_begin, count_end=count_end, shift=shift, field=field),
        "adaptive": np.bool_(axis.adaptive),
        "binomial": np.bool_(binomial),
        "boundary": axis.boundary or "none",
    }


def _unpooled(size: int) -> Attributes:
    return _fields(Axis(0, size, size, 1))


def _footprint(problem: Windows) -> str:
    read = frozenset(problem.footprint or ())
    return "".join("01"[number in read] for number in range(problem.area)) if read else ""


def _attributes(problem: Windows, shape: Shape) -> Attributes:
    """Describes a problem to the C++, which always sees `[batch, depth, height, width, channels]`.
    Missing axes get size 1, and each pooled axis is told which bits of a winner are its own.
    """
    span: list[Any] = _span(problem)
    axes = [_unpooled(1)] * (3 - len(span))
    above = min(8 * problem.winner_dtype.itemsize, 31)
    for axis in span:
        if isinstance(axis, slice):
            axes.append(_unpooled(math.prod(shape[axis])))
            continue
        index = problem.axes.index(axis)
        shift = problem.shifts[index]
        axes.append(_fields(axis, shift, (1 << above) - (1 << shift), problem.binomial))
        above = shift
    batch = math.prod(shape[: span[0].position])
    channels = math.prod(shape[len(shape) + span[-1].position + 1 :])
    return {
        **integers(batch=batch, channels=channels),
        **dict(zip(("depth", "height", "width"), axes, strict=True)),
        "divisor": np.float64(problem.divisor or 0),
        "footprint": _footprint(problem),
    }
