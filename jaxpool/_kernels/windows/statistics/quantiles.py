"""Quantiles of windows: their problem, and a portable kernel that copies no tap.

To stack the taps and sort them would take a copy of the input for each tap. Small windows go
through a sorting network instead (Batcher's odd-even merge sort), which XLA fuses into one loop.
For larger windows the quantile is found bit by bit, by counting the taps below a trial value.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import ordering, sharding
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Reduction
from jaxpool._core.ranks import Ranks, interpolated, of_quantile
from jaxpool._core.types import Shape
from jaxpool._kernels.common import fences
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows.adapters import boundaries
from jaxpool._kernels.windows.parts import listed, taps, winners
from jaxpool._kernels.windows.parts.listed import Tap
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.statistics.summary import WindowSummary
from jaxpool._statistics.quantile import keys_at

LARGEST_NETWORK = 49


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowQuantiles(WindowSummary):
    """The problem of a quantile of each window. Its operands are `x`, a mask of the present
    elements, and with `has_counts` each window's number of elements.
    """

    q: float
    has_counts: bool
    # whether the results include the taps that the quantile was taken from
    with_winners: bool = False

    @property
    def statistic(self) -> str:
        return f"quantile {self.q}"

    def ranks(self, count: Array | None = None) -> Ranks:
        """Returns the quantile's ranks in windows of `count` elements, by default in full
        windows.
        """
        return of_quantile(self.q, self.tap_count if count is None else count, self.dtype)

    @property
    def neighbours(self) -> int:
        """How many ranked elements the quantile is interpolated from: one or two."""
        return 2 if self.has_counts or self.ranks().share else 1

    def value(self, neighbours: Sequence[Array], count: Array | None = None) -> Array:
        if self.neighbours == 1:
            return neighbours[0]
        return interpolated(neighbours[0], neighbours[1], self.ranks(count).share)

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        kinds = [self.dtype] + [self.winner_dtype] * self.neighbours * self.with_winners
        return [(self.pooled_shape(shapes[0]), kind) for kind in kinds]

    def has_backward(self, step: Step) -> bool:
        return True

    def forward(
        self, step: Step, run: Run, operands: Sequence[Array], vary: Sequence[bool] = ()
    ) -> tuple[list[Array], Any]:
        found = run(step, dataclasses.replace(self, with_winners=True), *operands)
        share = self.ranks(*operands[2:]).share
        parts = list(zip(found[1:], (1 - share, share), strict=False))
        return found if self.with_winners else found[:1], parts

    @property
    def _at_winners(self) -> Windows:
        return dataclasses.replace(self.windows(Reduction.DRAWN), footprint=None)

    def backward(self, step: Step, run: Run, saved: Any, cotangent: Array) -> Changes:
        terms = (run(Step.ROUTE, self._at_winners, cotangent * share, at)[0] for at, share in saved)
        return [functools.reduce(jnp.add, terms)]

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        found, parts = self.forward(step, run, primals)
        terms = (
            linear(Step.PICK, self._at_winners, changes[0], at)[0] * share for at, share in parts
        )
        return found, [functools.reduce(jnp.add, terms), *[None] * (len(found) - 1)]


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _at_rank(ordered: Sequence[Array], rank: Array | int) -> Array:
    """`ordered[rank]`, where each window may have a rank of its own.

    Each bit of the rank halves the candidates. Comparing it with every possible rank would be
    simpler, but XLA's GPU compiler makes each comparison an operand of the network's kernel. With
    too many operands it cuts the network into several kernels, and stores every tap between them.
    """
    if isinstance(rank, int):
        return ordered[rank]
    bit = 1
    while len(ordered) > 1:
        is_odd = rank & bit != 0
        pairs = (ordered[at : at + 2] for at in range(0, len(ordered), 2))
        ordered = [jnp.where(is_odd, pair[-1], pair[0]) for pair in pairs]
        bit *= 2
    return ordered[0]


def _by_network(problem: WindowQuantiles, x: Array, wanted: Ranks) -> list[Array]:
    """Returns the two neighbours of the quantile, by sorting one slice for each tap."""
    numbers = listed.numbers(problem).tolist()
    values = [listed.read(problem, [x], [np.inf], number).values[0] for number in numbers]
    for low, high in _comparisons(len(values)):
        pair = values[low], values[high]
        values[low], values[high] = lax.min(*pair), lax.max(*pair)
    # A window with absent elements wants a rank no higher than a full window does, so the sorted
    # values above that rank are dropped. XLA then drops the comparisons that only they depend on.
    candidates = values[: problem.ranks().upper + 1]
    return [_at_rank(candidates, wanted.lower), _at_rank(candidates, wanted.upper)]


def _smallest(parts: Sequence[Array]) -> Array:
    return functools.reduce(jnp.minimum, parts)


def _by_counting(problem: WindowQuantiles, x: Array, wanted: Ranks) -> list[Array]:
    """Returns the two neighbours of the quantile, by a binary search over the bits of their
    keys.
    """
    keys = ordering.keys(x)
    limits = jnp.iinfo(keys.dtype)
    beyond = limits.max - 1  # the padding's key: above every number's, and below that of NaN

    def count_below(trial: Array) -> Array:
        return listed.total(
            problem, [keys], [beyond], lambda tap: (tap.values[0] < trial).astype(jnp.int32)
        )

    def least_above(key: Array) -> Array:
        def if_above(tap: Tap) -> Array:
            return jnp.where(tap.values[0] > key, tap.values[0], beyond)

        return listed.fold(problem, [keys], [beyond], if_above, _smallest)

    least = jnp.full(problem.pooled_shape(x.shape), limits.min, keys.dtype)
    found = keys_at(wanted, sharding.vary_together(least, x)[0], count_below, least_above)
    has_nan = count_below(jnp.full_like(found[0], limits.max)) < problem.tap_count
    return [jnp.where(has_nan, jnp.nan, ordering.floats(key, x.dtype)) for key in found]


def _first_by_counting_back(problem: Windows, keys: Array, wanted: Array) -> Array:
    """Counts the taps before the first that equals `wanted`, and looks that tap's winner up.

    Selecting each tap's own winner would give a GPU's kernel too many constants as operands.
    """
    numbers = listed.numbers(problem)
    before = jnp.zeros_like(wanted, jnp.int32)
    for number in numbers[::-1].tolist():
        (key,) = listed.read(problem, [keys], [0], number).values
        before = jnp.where(key == wanted, 0, before + 1)
    digits = np.unravel_index(numbers, [axis.window for axis in problem.axes])
    of_taps = winners.pack(problem, [jnp.asarray(digit, jnp.int32) for digit in digits])
    found = jnp.take(of_taps, before, mode="clip")
    return jnp.where(before == len(numbers), problem.no_winner, found)


def _first_equal(problem: Windows, x: Array, present: Array, value: Array) -> Array:
    """The winner that names the first element with each window's `value`.

    With integer keys, one comparison covers NaN and absent elements too. Given three tests for
    each tap, XLA's GPU compiler stores all their results.
    """
    nobody = np.int32(np.iinfo(np.int32).max)
    # -0.0 is made 0.0, so that the two have the same key. Absent elements get the least integer,
    # which is no float's key, so that they never match.
    keys, wanted = (ordering.keys(jnp.where(own == 0, 0, own)) for own in (x, value))
    absent = jnp.iinfo(keys.dtype).min
    keys, wanted = lax.optimization_barrier((jnp.where(present, keys, absent), wanted))
    if problem.tap_count <= LARGEST_NETWORK:
        return _first_by_counting_back(problem, keys, wanted)

    def of_tap(tap: Tap) -> Array:
        winner = winners.pack(problem, [jnp.asarray(digit, jnp.int32) for digit in tap.digits])
        return jnp.where(tap.values[0] == wanted, winner.astype(jnp.int32), nobody)

    first = listed.fold(problem, [keys], [absent], of_tap, _smallest)
    return jnp.where(first == nobody, problem.no_winner, first.astype(problem.winner_dtype))


def _upper_neighbour(problem: Windows, x: Array, wanted: Ranks, lower: Array) -> Array:
    """The value at the upper rank: `lower` itself, or the least value above it."""

    def is_above(tap: Tap) -> Array:
        return tap.values[0] > lower

    def if_above(tap: Tap) -> Array:
        return jnp.where(is_above(tap), tap.values[0], np.inf)

    above = listed.total(problem, [x], [np.inf], lambda tap: is_above(tap).astype(jnp.int32))
    least = listed.fold(problem, [x], [np.inf], if_above, _smallest)
    return jnp.where(problem.tap_count - above > wanted.upper, lower, least)


def portable(
    problem: WindowQuantiles, x: Array, present: Array, counts: Array | None = None
) -> list[Array]:
    is_small = problem.tap_count <= LARGEST_NETWORK
    wanted = problem.ranks(counts)
    # The padding is written out first. XLA then compiles a sorting network to one kernel, and not
    # to hundreds.
    inside = dataclasses.replace(problem, axes=tuple(map(taps.inside_padding, problem.axes)))
    x = jnp.where(present, x, jnp.inf)
    for axis in problem.axes:
        x, present = taps.padded(x, axis, np.inf), taps.padded(present, axis, False)
    x = fences.unfolded(x)
    values = (_by_network if is_small else _by_counting)(inside, x, wanted)[: problem.neighbours]
    if not problem.with_winners:
        return [problem.value(values, counts)]
    if is_small and problem.neighbours == 2:
        # On a GPU, XLA would cut a network with two results into several kernels, and store every
        # tap between them. So the upper neighbour is found by counting.
        lower, x = lax.optimization_barrier((values[0], x))
        values = [lower, _upper_neighbour(inside, x, wanted, lower)]
    # The barrier keeps the search for the winners from fusing into the sorting network. The network
    # would then have several results, and a GPU's compiler would cut it into several kernels.
    values = lax.optimization_barrier(values)
    chosen = (_first_equal(inside, x, present, value) for value in values)
    return [problem.value(values, counts), *chosen]


def quantile(run: Run, problem: WindowQuantiles, x: Array, present: Array, *count: Array) -> Array:
    """Runs the quantile's problem, after writing out any boundary, since its kernels know none."""
    sizes = {axis.position: axis.size for axis in problem.axes}
    present = jnp.broadcast_to(present, resized(present.shape, sizes))
    x, present = (boundaries.extend(array, problem.axes) for array in (x, present))
    return problem.extended.pool(run, x, present, *count)
