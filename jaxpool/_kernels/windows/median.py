"""The median of windows, with no copy of the input for each tap.

Small windows go through a sorting network, which XLA fuses. Others count their taps.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import ordering, sharding
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Kernel, Run, Step
from jaxpool._kernels.windows import boundaries, listed, winners
from jaxpool._kernels.windows.listed import Tap
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.summary import WindowSummary
from jaxpool._statistics.median import middle_keys

LARGEST_NETWORK = 49


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _by_network(problem: Windows, x: Array, count: Array | int) -> list[Array]:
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

    return [at((count - 1) // 2), at(count // 2)]


def _smallest(parts: Sequence[Array]) -> Array:
    return functools.reduce(jnp.minimum, parts)


def _by_counting(problem: Windows, x: Array, count: Array | int) -> list[Array]:
    keys = ordering.keys(x)
    limits = jnp.iinfo(keys.dtype)
    beyond = limits.max - 1  # above every number's key, and below that of NaN

    def count_below(trial: Array) -> Array:
        return listed.total(
            problem, [keys], [beyond], lambda tap: (tap.values[0] < trial).astype(jnp.int32)
        )

    def least_above(key: Array) -> Array:
        def if_above(tap: Tap) -> Array:
            return jnp.where(tap.values[0] > key, tap.values[0], beyond)

        return listed.fold(problem, [keys], [beyond], if_above, _smallest)

    least = jnp.full(problem.pooled_shape(x.shape), limits.min, keys.dtype)
    found = middle_keys(count, sharding.vary_together(least, x)[0], count_below, least_above)
    has_nan = count_below(jnp.full_like(found[0], limits.max)) < problem.tap_count
    return [jnp.where(has_nan, jnp.nan, ordering.floats(key, x.dtype)) for key in found]


def _first_equal(problem: Windows, x: Array, present: Array, value: Array) -> Array:
    """The winner that names the first element with each window's `value`."""
    nobody = np.int32(np.iinfo(np.int32).max)

    def of_tap(tap: Tap) -> Array:
        element, is_present = tap.values
        winner = winners.pack(problem, [jnp.asarray(digit, jnp.int32) for digit in tap.digits])
        equal = (element == value) | (element != element)
        return jnp.where(equal & is_present, winner.astype(jnp.int32), nobody)

    first = listed.fold(problem, [x, present], [0, False], of_tap, _smallest)
    return jnp.where(first == nobody, problem.no_winner, first.astype(problem.winner_dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _middle(
    run: Run, problem: Windows, x: Array, present: Array, count: Array | None
) -> list[Array]:
    """The middle value, or the two of them. Without a `count`, every tap is an element."""
    select = _by_network if problem.tap_count <= LARGEST_NETWORK else _by_counting
    size = problem.tap_count if count is None else count
    low, high = select(problem, jnp.where(present, x, jnp.inf), size)
    return [low] if count is None and problem.tap_count % 2 else [low, high]


@_middle.defjvp
def _middle_jvp(
    run: Run, problem: Windows, primals: tuple[Array, Array, Array | None],
    tangents: Sequence[Array],
) -> tuple[list[Array], list[Array]]:  # fmt: skip
    x, present, _ = primals
    middle = _middle(run, problem, *primals)
    drawn = dataclasses.replace(problem, mode=Reduction.DRAWN, footprint=None)
    chosen = (_first_equal(problem, x, present, value) for value in middle)
    return middle, [run(Step.PICK, drawn, tangents[0], winner)[0] for winner in chosen]


@dataclasses.dataclass(frozen=True)
class Medians:
    run: Run

    description = f"a sorting network for up to {LARGEST_NETWORK} taps, and else counts of them"

    def kernel(self, step: Step) -> Kernel:
        return self.summary

    def summary(
        self, problem: WindowSummary, x: Array, present: Array, count: Array | None = None
    ) -> Array:
        sizes = {axis.position: axis.size for axis in problem.axes}
        present = jnp.broadcast_to(present, resized(present.shape, sizes))
        x, present = (boundaries.extend(array, problem.axes) for array in (x, present))
        middle = _middle(self.run, problem.extended.windows(Reduction.SUM), x, present, count)
        return middle[0] if len(middle) == 1 else middle[0] / 2 + middle[1] / 2
