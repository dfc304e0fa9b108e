"""Array forms of window geometry that the portable kernels and their callers share."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.geometry import Axis, WindowAxis
from jaxpool._kernels.problems import Windows


def along(vector: Any, position: int) -> Any:
    """Lays a vector along an axis counted from the end. Scalars pass."""
    return vector.reshape((-1,) + (1,) * (-position - 1)) if vector.ndim else vector


def output_positions(axes: Sequence[Axis], origins: Sequence[Any] | None = None) -> list[Array]:
    """Each axis's output positions, shaped to broadcast; `origins` are the first ones."""
    return [
        along(jnp.arange(axis.out, dtype=jnp.int32) + origin, axis.position)
        for axis, origin in zip(axes, origins or [0] * len(axes), strict=True)
    ]


def counts(axes: Sequence[Axis], at: Sequence[Array], include_pad: Sequence[bool] = ()) -> Array:
    """The number of elements, and of counted padding, in the windows at `at`."""
    flags = include_pad or [False] * len(axes)
    per_axis = (axis.count(o, flag) for axis, o, flag in zip(axes, at, flags, strict=True))
    return jnp.asarray(math.prod(per_axis))


def divisors(problem: Windows) -> Array:
    if problem.divisor is not None:
        return jnp.asarray(problem.divisor, dtypes.accumulator(problem.dtype))
    found = counts(problem.axes, output_positions(problem.axes), problem.include_pad)
    return jnp.maximum(found, 1).astype(dtypes.accumulator(problem.dtype))


def finish_total(problem: Windows, total: Array) -> Array:
    if problem.mode == "sum":
        return total.astype(problem.result_dtype)
    divisor = divisors(problem)
    if dtypes.is_inexact(problem.dtype):
        return divide(total, divisor).astype(problem.dtype)
    mean = dtypes.round_quotient(*jnp.divmod(total, divisor), divisor)
    return dtypes.saturate(mean, problem.dtype)


def start_spread(problem: Windows, cotangent: Array) -> Array:
    cotangent = cotangent.astype(dtypes.accumulator(problem.dtype))
    return divide(cotangent, divisors(problem)) if problem.mode == "mean" else cotangent


def like(small: Any, values: Array) -> Array:
    """`small` at the rank of `values`, so that strict rank promotion has nothing to object to."""
    return lax.broadcast_to_rank(jnp.asarray(small), values.ndim)


def divide(values: Array, divisor: Any) -> Array:
    return values / like(divisor, values).astype(values.dtype)


def fraction(part: Array, whole: Array) -> Array:
    """`part / whole`. XLA may multiply by a reciprocal, which for a huge `whole` flushes to 0."""
    shrink = jnp.where(whole > 2.0**64, 2.0**-8, 1).astype(whole.dtype)
    return (part * shrink) / (whole * shrink)


def pad_axis(x: Array, position: int, low: int, high: int, fill: Any) -> Array:
    """Pads one axis; negative amounts crop."""
    if low == high == 0:
        return x
    if -min(low, 0) - min(high, 0) >= x.shape[position]:
        shape = list(x.shape)
        shape[position] += low + high
        return jnp.full(shape, fill, x.dtype)
    # A negative `lax.pad` can abort XLA's partitioner.
    x = lax.slice_in_dim(x, max(-low, 0), x.shape[position] + min(high, 0), axis=x.ndim + position)
    config = [(0, 0, 0)] * x.ndim
    config[position] = (max(low, 0), max(high, 0), 0)
    return lax.pad(x, jnp.asarray(fill, x.dtype), config) if max(low, high) > 0 else x


def shifted(x: Array, position: int, start: Any, size: int) -> Array:
    """A slice whose start may be traced."""
    if isinstance(start, int):
        return lax.slice_in_dim(x, start, start + size, axis=x.ndim + position)
    return lax.dynamic_slice_in_dim(x, start, size, x.ndim + position)


def tap(x: Array, axis: WindowAxis, offset: Any) -> Array:
    """The element at `offset` in every window, from `x` as `padded` leaves it."""
    span = shifted(x, axis.position, offset, (axis.out - 1) * axis.stride + 1)
    # XLA's partitioner reads the wrong element for a strided slice of one.
    stride = axis.stride if axis.out > 1 else 1
    return lax.slice_in_dim(span, 0, None, stride, x.ndim + axis.position)


def cropped(x: Array, axis: WindowAxis) -> Array:
    return pad_axis(x, axis.position, 0, axis.stop - axis.size, 0)


def padded(x: Array, axis: WindowAxis, fill: Any, beyond: int = 0) -> Array:
    """`x` from the first window's start to the last window's end, and `beyond`."""
    return pad_axis(
        cropped(x, axis), axis.position, axis.low, axis.reach + beyond - axis.stop, fill
    )


def reduce_window(operands: Any, fills: Any, combine: Callable, axes: Sequence[WindowAxis]) -> Any:
    """One `lax.reduce_window` over `axes`, on an array or a tuple of arrays."""
    ndim = jax.tree.leaves(operands)[0].ndim
    window, strides, dilation, padding = [1] * ndim, [1] * ndim, [1] * ndim, [(0, 0)] * ndim
    for axis in axes:
        at = axis.position
        # XLA's partitioner can abort on a lone window that has a stride or padding.
        lone = axis.out == 1
        window[at], strides[at], dilation[at] = (
            axis.window,
            1 if lone else axis.stride,
            axis.dilation,
        )
        if lone or axis.low < 0 or axis.high < 0:
            operands = jax.tree.map(lambda x, fill, a=axis: padded(x, a, fill), operands, fills)
        else:
            padding[at] = (axis.low, max(axis.reach - axis.size, 0))
    pooled = lax.reduce_window(operands, fills, combine, window, strides, padding, None, dilation)
    for axis in axes:
        trim = functools.partial(lax.slice_in_dim, start_index=0, limit_index=axis.out)
        pooled = jax.tree.map(functools.partial(trim, axis=ndim + axis.position), pooled)
    return pooled


def pack_winner(problem: Windows, taps: Sequence[Array]) -> Array:
    fields = (number << shift for number, shift in zip(taps, problem.shifts, strict=True))
    return functools.reduce(operator.or_, fields).astype(problem.winner_dtype)


def winning_taps(problem: Windows, winner: Array) -> list[Array]:
    """The tap's number along each axis. The first is out of range where there is no winner."""
    code = winner.astype(jnp.int32)
    return [
        (code >> shift) & ((1 << above - shift) - 1)
        for shift, above in zip(problem.shifts, (31, *problem.shifts), strict=False)
    ]


def flat_indices(
    problem: Windows, winner: Array, axes: Sequence[Axis], at: Sequence[Array]
) -> Array:
    """Winners as row-major positions over `axes`, or -1."""
    flat: Any = 0
    for axis, position, tap in zip(axes, at, winning_taps(problem, winner), strict=True):
        flat = flat * axis.size + like(axis.start(position), tap) + tap * axis.dilation
    return jnp.where(winner == problem.no_winner, -1, flat)


def keep_padding_from_winning(problem: Windows, values: Array, winner: Array) -> Array:
    """Padding holds the identity, so it wins only where all tie: there the first element does."""
    if not any(axis.is_padded for axis in problem.axes):
        return winner
    at = [like(position, winner) for position in output_positions(problem.axes)]
    taps = [
        axis.taps_before(position, 0) if isinstance(axis, WindowAxis) else 0 * position
        for axis, position in zip(problem.axes, at, strict=True)
    ]
    first = pack_winner(problem, taps)
    if any(axis.has_empty_window for axis in problem.axes):
        first = jnp.where(counts(problem.axes, at) > 0, first, problem.no_winner)
    return jnp.where(values == problem.identity, first, winner)


def beats(largest: bool, challenger: Array, holder: Array) -> Array:
    """Whether a later element takes the lead: NaN beats any number, and ties do not."""
    better = challenger > holder if largest else challenger < holder
    if dtypes.is_inexact(holder.dtype):
        return better | (jnp.isnan(challenger) & ~jnp.isnan(holder))
    return better


def better_of(largest: bool) -> Callable[[Array, Array], Array]:
    """`lax.max` or `lax.min`, disguised.

    On a CPU, jax 0.10 hands large reductions by those two to a library that drops NaN.
    """
    return lambda left, right: lax.select(beats(largest, right, left), right, left)


def extreme_over(x: Array, largest: bool, axes: Sequence[int]) -> Array:
    """Max or min of whole axes, kept at size 1. Unlike `better_of`, XLA can split this."""
    best = (jnp.max if largest else jnp.min)(x, axes, keepdims=True)
    if not dtypes.is_inexact(x.dtype):
        return best
    return jnp.where(jnp.isnan(x).any(axes, keepdims=True), jnp.nan, best)


def earliest_best(largest: bool, keys: int) -> Callable[[Any, Any], Any]:
    """An order-independent combiner of tuples: a value, `keys` coordinates, then any payload."""

    def combine(left: Any, right: Any) -> Any:
        earlier = right[keys] < left[keys]
        for key in range(keys - 1, 0, -1):
            earlier = (right[key] < left[key]) | ((right[key] == left[key]) & earlier)
        wins = beats(largest, right[0], left[0]) | (earlier & ~beats(largest, left[0], right[0]))
        return tuple(lax.select(wins, new, old) for old, new in zip(left, right, strict=True))

    return combine
