"""Folds a window's taps one by one, so that any subset of them will do, as a footprint needs.

`lax.reduce_window` reads every tap of a box, and has no derivative for most joins. Here each tap is
a shifted slice of the input, in plain JAX. A few taps are written out in the program. Many go
through a loop, so that neither the program nor its memory grows with the window.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._kernels.windows.parts import taps
from jaxpool._kernels.windows.problem import Windows

State = TypeVar("State")

# Up to this many taps are all written out in the program.
_UNROLLED = 64
# A window with more goes through a loop, which reads this many taps in each trip.
_IN_A_LOOP = 8


class Tap(NamedTuple):
    digits: Sequence[int | Array]  # its number along each axis
    values: Sequence[Array]  # what it reads in each array


def numbers(problem: Windows) -> np.ndarray:
    """Returns the row-major numbers of the taps that a window reads."""
    return np.asarray(problem.footprint or np.arange(problem.area), np.int32)


def read(problem: Windows, arrays: Sequence[Array], fills: Sequence[ArrayLike], number: int) -> Tap:
    """The tap with the row-major `number` in every window, with `fills` for the padding."""
    digits: list[int] = []
    for axis in reversed(problem.axes):
        number, digit = divmod(number, axis.window)
        digits.insert(0, digit)
        pairs = zip(arrays, fills, strict=True)
        arrays = [taps.one(array, axis, digit * axis.dilation, fill) for array, fill in pairs]
    return Tap(digits, arrays)


def in_batches(
    problem: Windows,
    arrays: Sequence[Array],
    fills: Sequence[ArrayLike],
    of_taps: Callable[[Sequence[Tap]], State],
    combine: Callable[[Sequence[State]], State],
) -> State:
    """Folds the taps in batches, in row-major order: `of_taps` makes a batch's state, and `combine`
    joins states. Any boundary must have been written out.
    """
    wanted = numbers(problem)
    # The first batch is read before any loop. It takes at least one tap, and leaves a multiple of
    # `_IN_A_LOOP`.
    first = len(wanted) if len(wanted) <= _UNROLLED else (len(wanted) - 1) % _IN_A_LOOP + 1
    start = of_taps([read(problem, arrays, fills, n) for n in wanted[:first].tolist()])
    if first == len(wanted):
        return start
    # The arrays are padded before the loop, since XLA would otherwise pad them in every trip.
    for axis in problem.axes:
        arrays = [taps.padded(a, axis, fill) for a, fill in zip(arrays, fills, strict=True)]

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def turn(so_far: State, batch: Array) -> tuple[State, None]:
        found = ([taps.at_number(array, problem.axes, n) for array in arrays] for n in batch)
        more = [Tap(pairs[0][1], [value for value, _ in pairs]) for pairs in found]
        return combine([so_far, of_taps(more)]), None

    return lax.scan(turn, start, jnp.asarray(wanted[first:]).reshape(-1, _IN_A_LOOP))[0]


def fold(
    problem: Windows,
    arrays: Sequence[Array],
    fills: Sequence[ArrayLike],
    lift: Callable[[Tap], State],
    combine: Callable[[Sequence[State]], State],
) -> State:
    return in_batches(problem, arrays, fills, lambda more: combine([*map(lift, more)]), combine)


def total(
    problem: Windows,
    arrays: Sequence[Array],
    fills: Sequence[ArrayLike],
    term: Callable[[Tap], Array],
) -> Array:
    return fold(problem, arrays, fills, term, lambda terms: functools.reduce(jnp.add, terms))
