"""Quantiles, of which the median is one: NumPy's default, linear between the two nearest ranks.

No group is sorted or copied. The elements at those ranks are found bit by bit, by counting the
elements below a trial value. That takes only sums, and so works across devices too. Of equal
elements, the first has the derivative.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import ordering, ranks
from jaxpool._core.groups import Groups
from jaxpool._core.settings import Settings
from jaxpool._statistics.mode import Mode, Over


def keys_at(
    wanted: ranks.Ranks,
    least: Array,
    count_below: Callable[[Array], Array],
    least_above: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The `ordering.keys` of each group's elements at the lower and the upper rank.

    Args:
        wanted: Each group's ranks.
        least: The least integer, in the shape of the result.
        count_below, least_above: For a key for each group: how many of the group's keys lie below
            it, and the least of those that lie above it.
    """
    bits = jnp.iinfo(least.dtype).bits

    def with_bit(number: Array, found: Array) -> Array:
        # The key is found bit by bit, from the highest. `found` starts as the least signed integer,
        # which has only its top bit set. Adding the top bit to it wraps round to 0, the middle of
        # the range, which is the right first trial.
        trial = found + (jnp.ones((), least.dtype) << jnp.asarray(bits - 1 - number, least.dtype))
        return jnp.where(count_below(trial) <= wanted.lower, trial, found)

    low = lax.fori_loop(0, bits, with_bit, least)
    return low, jnp.where(count_below(low + 1) > wanted.upper, low, least_above(low))


@jax.custom_jvp
def _zero_with_slope(x: Array) -> Array:
    """Returns 0 with the derivative of `x`, as `x - stop_gradient(x)` does, but for infinities
    too.
    """
    # The result is made to depend on `x`, since under `vmap` JAX fails on a constant result whose
    # tangent has the batch axis.
    return jnp.where(x == x, jnp.zeros_like(x), 0)


_zero_with_slope.defjvps(lambda change, *_: change)


def _quantile(groups: Groups, x: Array, q: float) -> Array:
    fixed = lax.stop_gradient(x)
    keys, peak = ordering.keys(fixed), groups.max(fixed)

    def count_below(trial: Array) -> Array:
        return groups.sum((keys < groups.expand(trial)).astype(jnp.int32))

    def least_above(key: Array) -> Array:
        return ordering.keys(groups.min(jnp.where(keys > groups.expand(key), fixed, jnp.inf)))

    def with_derivative(key: Array) -> Array:
        # An empty group's key would decode to NaN, which `checkify` would report, so it is
        # replaced.
        found = ordering.floats(jnp.where(count > 0, key, 0), x.dtype)
        value = jnp.where(jnp.isnan(peak), peak, found)
        is_it = (fixed == groups.expand(value)) | jnp.isnan(fixed)
        # The elements that equal the value become 0, and the others -1. Their max adds nothing to
        # the value, and sends the derivative to the first such element.
        return value + groups.max(jnp.where(is_it, _zero_with_slope(x), -1))

    count = groups.count().astype(jnp.int32)
    least = jnp.full_like(ordering.keys(peak), jnp.iinfo(keys.dtype).min)
    wanted = ranks.of_quantile(q, count, x.dtype)
    lower, upper = map(with_derivative, keys_at(wanted, least, count_below, least_above))
    return ranks.interpolated(lower, upper, wanted.share)


# Spans have no quantile, since each would have to count its own elements, in time that grows with
# their total length.
QUANTILE = Mode(
    "quantile",
    _quantile,
    Over.GROUPINGS & ~Over.SPANS,
    parameters=("q",),
    instead_of_weights=(
        "To count an element several times, repeat it, as `jnp.repeat` does. "
        "To skip the elements of weight 0, pass `mask=weights != 0`."
    ),
)
MEDIAN = dataclasses.replace(
    QUANTILE, name="median", method=functools.partial(_quantile, q=0.5), parameters=()
)


def which(name: str, settings: Settings) -> float | None:
    """The `q` of the mode called `name`, or None if that is no quantile."""
    return {MEDIAN.name: 0.5, QUANTILE.name: settings.q}.get(name)
