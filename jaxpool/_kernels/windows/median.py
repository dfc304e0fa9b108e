"""The median of windows, with no copy of the input for each tap.

Small windows go through a sorting network, which XLA fuses. In others, the middle values are found
bit by bit, by counting the elements below a trial value.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import sharding
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.windows import boundaries, listed, winners
from jaxpool._kernels.windows.listed import Tap
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import steps
from jaxpool._window.groups import WindowGroups

_LARGEST_NETWORK = 49


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _by_network(problem: Windows, x: Array, ranks: Sequence[Array | int]) -> list[Array]:
    numbers = listed.numbers(problem).tolist()
    values = [listed.read(problem, [x], [np.inf], number).values[0] for number in numbers]
    for low, high in _comparisons(len(values)):
        pair = values[low], values[high]
        values[low], values[high] = lax.min(*pair), lax.max(*pair)

    def at(rank: Array | int) -> Array:
        if isinstance(rank, int):
            return values[rank]
        candidates = enumerate(values[1 : len(values) // 2 + 1], 1)
        return functools.reduce(
            lambda a, b: jnp.where(rank == b[0], b[1], a), candidates, values[0]
        )

    return list(map(at, ranks))


def _is_odd(problem: Windows) -> bool:
    return problem.tap_count % 2 == 1


def _ordered(bits: Array) -> Array:
    """Turns a float's bits into an integer that compares as the float does, and back."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _by_counting(problem: Windows, x: Array, ranks: Sequence[Array | int]) -> list[Array]:
    integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    limits, pooled = jnp.iinfo(integer), tuple(problem.sizes)
    keys = _ordered(lax.bitcast_convert_type(x, integer))

    def below(trial: Array) -> Array:
        if problem.is_whole:
            return (keys < trial).sum(pooled, jnp.int32, keepdims=True)
        return listed.total(
            problem, [keys], [limits.max], lambda tap: (tap.values[0] < trial).astype(jnp.int32)
        )

    def with_bit(number: Array, found: Array) -> Array:
        # Adding the top bit wraps round, from the least integer to 0.
        trial = found + (jnp.ones((), integer) << (limits.bits - 1 - number).astype(integer))
        return jnp.where(below(trial) <= ranks[0], trial, found)

    least = jnp.full(problem.pooled_shape(x.shape), limits.min, integer)
    low = lax.fori_loop(0, limits.bits, with_bit, sharding.vary_together(least, x)[0])

    def if_above(key: Array) -> Array:
        return jnp.where(key > low, key, limits.max)

    if problem.is_whole:
        above = if_above(keys).min(pooled, keepdims=True)
    else:
        smallest = functools.partial(functools.reduce, jnp.minimum)
        above = listed.fold(
            problem, [keys], [limits.max], lambda t: if_above(t.values[0]), smallest
        )
    high = jnp.where(below(low + 1) > ranks[1], low, above)
    sums = dataclasses.replace(problem, dtype=np.dtype(np.int32))
    has_nan = steps.pool(sums, None, jnp.isnan(x).astype(jnp.int32)) > 0
    found = (lax.bitcast_convert_type(_ordered(key), x.dtype) for key in (low, high))
    return [jnp.where(has_nan, jnp.nan, value) for value in found]


def _first_equal(problem: Windows, x: Array, present: Array, value: Array) -> Array:
    """The winner that names the first element with each window's `value`."""
    nobody = np.int32(np.iinfo(np.int32).max)

    def if_equal(element: Array, is_present: Array, winner: Array) -> Array:
        equal = (element == value) | (element != element)
        return jnp.where(equal & is_present, winner.astype(jnp.int32), nobody)

    def of_tap(tap: Tap) -> Array:
        digits = [jnp.asarray(digit, jnp.int32) for digit in tap.digits]
        return if_equal(tap.values[0], tap.values[1], winners.pack(problem, digits))

    if problem.is_whole:
        every = if_equal(x, present, winners.of_whole_axes(problem, x.ndim))
        first = every.min(tuple(problem.sizes), keepdims=True)
    else:
        smallest = functools.partial(functools.reduce, jnp.minimum)
        first = listed.fold(problem, [x, present], [0, False], of_tap, smallest)
    return jnp.where(first == nobody, problem.no_winner, first.astype(problem.winner_dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _middle(problem: Windows, x: Array, present: Array, count: Array | None) -> list[Array]:
    """The lower and the upper middle value. Without a `count`, every tap is an element."""
    is_small = not is_symbolic(problem.area) and problem.tap_count <= _LARGEST_NETWORK
    size = problem.tap_count if count is None else count
    select = _by_network if is_small else _by_counting
    return select(problem, jnp.where(present, x, jnp.inf), [(size - 1) // 2, size // 2])


@_middle.defjvp
def _middle_jvp(
    problem: Windows, primals: tuple[Array, Array, Array | None], tangents: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    x, present, count = primals
    middle = _middle(problem, *primals)
    drawn = dataclasses.replace(problem, mode=Reduction.DRAWN, footprint=None)

    def change(value: Array) -> Array:
        return steps.pick(drawn, None, tangents[0], _first_equal(problem, x, present, value))

    if count is None and _is_odd(problem):
        return middle, [change(middle[0])] * 2
    return middle, list(map(change, middle))


def median(windows: WindowGroups, x: Array, _: Array | None = None) -> Array:
    """NumPy's: the mean of the middle two. Of equal elements, the first has the derivative."""
    problem = windows.problem(Reduction.SUM, x.dtype)
    present = jnp.ones((1,) * x.ndim, bool) if windows.present is None else windows.present
    sizes = {axis.position: axis.size for axis in problem.axes}
    present = jnp.broadcast_to(present, resized(present.shape, sizes))
    x, present = (boundaries.extend(array, problem.axes) for array in (x, present))
    problem = problem.extended
    is_full = windows.present is None and not any(axis.is_padded for axis in problem.axes)
    low, high = _middle(problem, x, present, None if is_full else windows.count())
    if is_full and _is_odd(problem):
        return low
    return low / 2 + high / 2
