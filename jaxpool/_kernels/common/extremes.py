"""The building blocks of a max or a min that keep its two rules: a NaN beats any number, and the
first of tied elements wins.
"""

from collections.abc import Callable, Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes

# The index given to padding and absent elements. It is above every real index, so it loses ties.
LAST = np.int32(np.iinfo(np.int32).max)
Candidate = Sequence[Array]


def beats(largest: bool, challenger: Array, holder: Array) -> Array:
    """Whether a later element takes the lead: NaN beats any number, and ties do not."""
    if not dtypes.is_inexact(holder.dtype):
        return challenger > holder if largest else challenger < holder
    return ~(challenger <= holder if largest else challenger >= holder) & (holder == holder)


def first_best(largest: bool, candidates: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Returns the best of some `(values, winner)` pairs, element by element. The earliest wins a
    tie.
    """
    (best, winner), *others = candidates
    winner = jnp.broadcast_to(winner, best.shape)
    for values, code in others:
        wins = beats(largest, values, best)
        best, winner = jnp.where(wins, values, best), jnp.where(wins, code, winner)
    return best, winner


def better_of(largest: bool) -> Callable[[Array, Array], Array]:
    """Returns a function that acts as `lax.max` or `lax.min`, but that XLA does not recognise.

    On a CPU, jax 0.10 hands large reductions by those two to a library that drops NaN.
    """
    return lambda left, right: lax.select(beats(largest, right, left), right, left)


def extreme_over(x: Array, largest: bool, axes: Sequence[int], may_drop_nan: bool) -> Array:
    """Takes the max or min of whole axes, which are kept at size 1.

    XLA can split this across devices, unlike a reduction by `better_of`. If its own max
    `may_drop_nan`, a second reduction looks for NaN.
    """
    at = tuple(axis % x.ndim for axis in axes)
    best = (lax.reduce_max if largest else lax.reduce_min)(x, at)
    if may_drop_nan and dtypes.is_inexact(x.dtype):
        best = jnp.where(lax.reduce_or(x != x, at), jnp.nan, best)
    return lax.expand_dims(best, at)


def earliest_best(largest: bool, keys: int) -> Callable[[Candidate, Candidate], Candidate]:
    """Returns a combiner for `lax.reduce` that keeps the best value, and of ties the earliest.

    It compares tuples of a value, `keys` coordinates and any payload. The coordinates settle ties,
    so the result does not depend on the order in which XLA combines them.
    """

    def combine(left: Candidate, right: Candidate) -> Candidate:
        earlier = right[keys] < left[keys]
        for key in range(keys - 1, 0, -1):
            earlier = (right[key] < left[key]) | ((right[key] == left[key]) & earlier)
        wins = beats(largest, right[0], left[0]) | (earlier & ~beats(largest, left[0], right[0]))
        return tuple(lax.select(wins, new, old) for old, new in zip(left, right, strict=True))

    return combine


def first_extreme_over(
    x: Array, numbers: Array, present: Array | None, largest: bool, axes: Sequence[int]
) -> tuple[Array, Array]:
    """Takes the max or min of whole axes, and in the same pass the entry of `numbers` at its
    winner. That entry is -1 where no element is `present`.
    """
    identity, at = dtypes.identity(x.dtype, largest), [axis % x.ndim for axis in axes]
    if present is not None:
        x, numbers = jnp.where(present, x, identity), jnp.where(present, numbers, LAST)
    operands = x, jnp.broadcast_to(numbers, x.shape)
    best, number = lax.reduce(operands, (identity, LAST), earliest_best(largest, 1), at)
    number = number if present is None else jnp.where(number == LAST, -1, number)
    return lax.expand_dims(best, at), lax.expand_dims(number, at)
