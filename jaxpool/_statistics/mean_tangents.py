"""The tangent of a weighted mean of overlapping groups, which a kernel found in one pass.

JAX cannot differentiate such a kernel, so the tangent is written out. With weights `w`:

    change of the mean = sum(w * dx + dw * (x - mean)) / sum(w)

A group's total weight can overflow, though each weight fits. Dividing all weights by a large number
would prevent that, but would turn another group's tiny weights into 0. So only the huge weights
are divided, and a group that holds one takes all its sums in that larger unit. Such weights are
rare, and a conditional spares calls without them the second set of sums, except under `vmap`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import guarded

Sum = Callable[[Array], Array]

_HUGE = 2.0**64

# With this, the backward pass computes a function's small steps again from its arguments. It would
# otherwise save an array of the input's size for each.
_saving_nothing = functools.partial(jax.checkpoint, prevent_cse=False)


def tangent(
    group_sum: Sum,
    mean: Array,
    x: Array,
    weights: Array,
    of_x: Array | None,
    of_weights: Array | None,
) -> Array:
    """Returns the tangent of `mean`. `of_x` and `of_weights` are None where they are zero."""
    mass = group_sum(weights)
    # This is also true if a total has overflowed, or is NaN.
    has_huge = ~(jnp.abs(mass).sum() < _HUGE)

    def is_huge() -> Array:
        return has_huge & (jnp.abs(weights) > _HUGE)

    def in_own_unit(array: Array) -> Array:
        return jnp.where(is_huge(), array * (1 / _HUGE), array)

    # The terms are made outside the conditional, so that XLA can fuse their gradient with whatever
    # reads it.
    @_saving_nothing
    def of_elements(of_x: Array | None, of_weights: Array | None) -> tuple[Array, Array | None]:
        of_shares = None if of_weights is None else in_own_unit(of_weights)
        terms = [] if of_shares is None else [of_shares * guarded(x, weights)]
        if of_x is not None:
            terms.append(jnp.where(weights == 0, 0, of_x) * in_own_unit(weights))
        return functools.reduce(jnp.add, terms), of_shares

    terms, of_shares = of_elements(of_x, of_weights)

    def change(total: Sum, mass: Array) -> Array:
        moved = total(terms) if of_shares is None else total(terms) - mean * total(of_shares)
        return scaling.quotient(moved, scaling.nonzero(mass))

    @_saving_nothing
    def with_huge_weights() -> Array:
        is_heavy = group_sum(is_huge().astype(weights.dtype)) > 0

        def total(array: Array) -> Array:
            in_larger_unit = jnp.where(is_huge(), array, array * (1 / _HUGE))
            return jnp.where(is_heavy, group_sum(in_larger_unit), group_sum(array))

        return change(total, total(in_own_unit(weights)))

    return lax.cond(has_huge, with_huge_weights, _saving_nothing(lambda: change(group_sum, mass)))
