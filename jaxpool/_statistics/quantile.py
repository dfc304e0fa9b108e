"""The median: NumPy's, the mean of the middle two. Of equal elements, the first has the derivative.

No group is sorted or copied. The middle values are found bit by bit, by counting the elements below
a trial value, which takes only sums, and so works across devices too.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import ordering
from jaxpool._core.groups import Groups
from jaxpool._statistics.mode import Mode, Over


def middle_keys(
    count: Array | int,
    least: Array,
    count_below: Callable[[Array], Array],
    least_above: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The `ordering.keys` of each group's two middle elements.

    Args:
        count: The number of each group's elements.
        least: The least integer, in the shape of the result.
        count_below, least_above: For a key for each group: how many of the group's keys lie below
            it, and the least of those that lie above it.
    """
    bits = jnp.iinfo(least.dtype).bits

    def with_bit(number: Array, found: Array) -> Array:
        # Adding the top bit wraps round, from the least integer to 0.
        trial = found + (jnp.ones((), least.dtype) << jnp.asarray(bits - 1 - number, least.dtype))
        return jnp.where(count_below(trial) <= (count - 1) // 2, trial, found)

    low = lax.fori_loop(0, bits, with_bit, least)
    return low, jnp.where(count_below(low + 1) > count // 2, low, least_above(low))


@jax.custom_jvp
def _zero_with_slope(x: Array) -> Array:
    """`x - stop_gradient(x)`, for infinities too."""
    return jnp.zeros_like(x)


_zero_with_slope.defjvps(lambda change, *_: change)


def _median(groups: Groups, x: Array) -> Array:
    fixed = lax.stop_gradient(x)
    keys, peak = ordering.keys(fixed), groups.max(fixed)

    def count_below(trial: Array) -> Array:
        return groups.sum((keys < groups.expand(trial)).astype(jnp.int32))

    def least_above(key: Array) -> Array:
        return ordering.keys(groups.min(jnp.where(keys > groups.expand(key), fixed, jnp.inf)))

    def with_derivative(key: Array) -> Array:
        # An empty group's key stands for a NaN, which `checkify` would report.
        middle = ordering.floats(jnp.where(count > 0, key, 0), x.dtype)
        value = jnp.where(jnp.isnan(peak), peak, middle)
        is_it = (fixed == groups.expand(value)) | jnp.isnan(fixed)
        # A max of zeros adds nothing, and gives its derivative to the first of them.
        return value + groups.max(jnp.where(is_it, _zero_with_slope(x), -1))

    count = groups.count().astype(jnp.int32)
    least = jnp.full_like(ordering.keys(peak), jnp.iinfo(keys.dtype).min)
    low, high = map(with_derivative, middle_keys(count, least, count_below, least_above))
    return low / 2 + high / 2


# Spans would each have to count their own elements, in time that follows their total length.
MEDIAN = Mode(
    "median",
    _median,
    Over.GROUPINGS & ~Over.SPANS,
    instead_of_weights=(
        "To count an element several times, repeat it, as `jnp.repeat` does. "
        "To skip the elements of weight 0, pass `mask=weights != 0`."
    ),
)
