"""Statistics as formulas in the sums and extremes of disjoint groups."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import Groups

# Gets floats of at least 32 bits, with 0 for absent elements. What it gives an empty group is
# replaced, but must be finite.
Formula = Callable[[Groups, Array], Array]


def _shifted(groups: Groups, x: Array) -> tuple[Array, Array]:
    """`x` less its group's peak, and that peak; where the peak is not finite, `x` itself."""
    peak = groups.max(lax.stop_gradient(x))
    return groups.zeroed(x - groups.expand(jnp.where(jnp.isfinite(peak), peak, 0))), peak


def softmax_and_mass(groups: Groups, logits: Array) -> tuple[Array, Array]:
    """The softmax, and its sum: 1, or 0 for a group that is empty or all -inf."""
    if own := groups.own_softmax(logits):
        return own
    terms = jnp.exp(_shifted(groups, logits)[0])
    total = groups.sum(terms)
    shares = groups.zeroed(terms / scaling.nonzero(groups.expand(total)))
    return shares, (total != 0).astype(total.dtype)


def softmax(groups: Groups, logits: Array) -> Array:
    return softmax_and_mass(groups, logits)[0]


def logsumexp(groups: Groups, x: Array) -> Array:
    exponents, peak = _shifted(groups, x)
    # Elements of weight 0 can lie above the peak, and an infinity would spoil their gradient.
    total = groups.sum(jnp.exp(jnp.minimum(exponents, 80)))
    return jnp.where(total == 0, -jnp.inf, jnp.log(scaling.nonzero(total)) + peak)


def corrected(variance: Array, count: Array, ddof: float) -> Array:
    """Over `count - ddof` in place of `count`, where that is positive."""
    count = count.astype(variance.dtype)
    return variance * (count / jnp.where(count > ddof, count - ddof, 1))


@jax.custom_jvp
def _about_the_mean(x: Array, mean: Array) -> Array:
    """`x - mean`, for a sum of squares: that is least at the mean, whose change can be left out."""
    return x - mean


@_about_the_mean.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Not by a call to itself: a second derivative needs the mean's change.
    deviations = primals[0] - primals[1]
    return deviations, jnp.broadcast_to(tangents[0], deviations.shape)


def variance(
    groups: Groups, x: Array, mean: Array | None = None, ddof: float = 0, eps: float = 0
) -> Array:
    mean = groups.mean(x) if mean is None else mean
    result = groups.mean(groups.zeroed(_about_the_mean(x, groups.expand(mean))) ** 2)
    result = corrected(result, groups.count(), ddof) if ddof else result
    return result + eps if eps else result


def unit_for_squares(peak: Array) -> Array:
    """A power of two: just far enough for squares to fit, since it scales cotangents too."""
    size = scaling.binade(peak)
    return size / size.clip(2.0**-30, 2.0**30)


def root(variance: Array, unit: Array, eps: float) -> Array:
    """`sqrt(variance * unit**2 + eps)`, whose square need not fit."""
    if not eps:
        return unit * scaling.power(variance, 0.5)
    outer = jnp.where((unit > 1) & (variance != 0), unit, 1)
    inner = unit / outer
    return outer * jnp.sqrt(variance * inner * inner + eps * (1 / outer) ** 2)


def std(
    groups: Groups, x: Array, mean: Array | None = None, ddof: float = 0, eps: float = 0
) -> Array:
    """Any `mean` must not have overflowed."""
    unit = unit_for_squares(groups.max(jnp.abs(lax.stop_gradient(x))))
    scaled = x * groups.expand(1 / unit)
    centre = None if mean is None else mean * (1 / unit)
    return root(variance(groups, scaled, centre, ddof), unit, eps)


def _product_of_normal(groups: Groups, x: Array) -> Array:
    """A sum of logarithms, in three parts, of which only the smallest is rounded."""
    mantissa, exponent = jnp.frexp(jnp.abs(x))
    logarithm = jnp.log2(2 * mantissa)
    coarse = jnp.round(16 * logarithm) / 16
    parts = (exponent - 1).astype(x.dtype), coarse, logarithm - coarse
    exponents, coarse, fine = (groups.sum(part) for part in parts)
    carry = jnp.round(coarse + fine)
    power = (exponents + carry).clip(-4096, 4096).astype(jnp.int32)
    size = jnp.ldexp(2.0 ** (coarse - carry + fine), power)
    fractions, negatives = (groups.sum(some.astype(x.dtype)) for some in (x % 1 != 0, x < 0))
    return jnp.where(fractions == 0, jnp.round(size), size) * (1 - 2 * (negatives % 2))


def product_of_zeros(zeros: Array, count: Array, total: Callable[[Array], Array]) -> Array:
    """Of each group's `count` zeros: a polynomial, so that its first two derivatives are right."""
    one = total(zeros)
    two = jnp.where(count == 2, (one**2 - total(zeros**2)) / 2, 0)
    return jnp.where(count == 0, 1, jnp.where(count == 1, one, two))


def product(groups: Groups, x: Array) -> Array:
    is_zero, is_finite = x == 0, jnp.isfinite(x)
    normal = jnp.where(is_zero | ~is_finite, 1, x)
    fixed = lax.stop_gradient(normal)
    # This factor is 1, and has the derivatives of the others' product.
    change = jnp.exp(groups.sum(jnp.log1p((normal - fixed) / fixed)))
    count = groups.sum(is_zero.astype(x.dtype))
    of_zeros = product_of_zeros(jnp.where(is_zero, x, 0), count, groups.sum)
    product = _product_of_normal(groups, fixed)
    # A zero beats finite factors whose product overflows, but not an infinity or NaN.
    product = jnp.where(count > 0, jnp.nan_to_num(product), product) * (change * of_zeros)
    endless = lax.stop_gradient(jnp.where(is_finite, 0, x))
    size, negatives = groups.sum(jnp.abs(endless)), groups.sum((endless < 0).astype(x.dtype))
    return product * jnp.where(size == 0, 1, size * (1 - 2 * (negatives % 2)))
