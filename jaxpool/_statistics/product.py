"""The product and its derivatives, which are right at zeros too.

`_core/products.py` says how the factors are multiplied. A scatter or an all-reduce that multiplies
has no derivative, so outside windows the derivatives come from sums, as described in `_smooth`.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import products, scaling
from jaxpool._core.groups import Groups
from jaxpool._core.products import Scaled
from jaxpool._statistics.mode import Mode


class Factors(NamedTuple):
    """The number `mantissa * 2^exponent * endless`: a partial product in the stages of windows."""

    mantissa: Array
    exponent: Array
    # The product of the factors that are infinite or NaN, or 1 if there is none. It is kept apart
    # from the mantissa, so that such a factor puts no NaN into the gradient of other windows.
    endless: Array


NO_FACTORS = Factors(1, 0, 1)  # type: ignore[arg-type]


def factors(x: Array) -> Factors:
    is_finite = jnp.isfinite(x)
    endless = jnp.where(is_finite, 1, lax.stop_gradient(x))
    return Factors(*products.split(jnp.where(is_finite, x, 1)), endless)


def multiplied(parts: Sequence[Factors]) -> Factors:
    """Multiplies up to 64 partial products. With more, the product of the mantissas could
    overflow.
    """
    mantissas, exponents, endless = zip(*parts, strict=True)
    product = products.split(
        functools.reduce(jnp.multiply, mantissas), functools.reduce(jnp.add, exponents)
    )
    return Factors(*product, functools.reduce(jnp.multiply, endless))


def value_of(product: Factors) -> Array:
    return products.value_of(Scaled(product.mantissa, product.exponent)) * product.endless


@jax.custom_jvp
def _log_at_one(x: Array) -> Array:
    """`log(x)` where `x` is known to be 1: exactly 0, with all the logarithm's derivatives."""
    # This is `x - 1` and not a constant 0, since under `vmap` JAX fails on a constant result whose
    # tangent has the batch axis.
    return x - 1


@jax.custom_jvp
def _exp_at_zero(x: Array) -> Array:
    """`exp(x)` where `x` is known to be 0: exactly 1, with all the exponential's derivatives."""
    return x + 1


_log_at_one.defjvps(lambda change, _, x: change / x)
_exp_at_zero.defjvps(lambda change, result, _: change * result)


@jax.custom_jvp
def unless_differentiated(value: Array, smooth: Array) -> Array:
    """`value`, or `smooth` where a derivative is taken. XLA drops the work for the other one."""
    return value


@unless_differentiated.defjvp
def _of_the_smooth_one(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return primals[1], tangents[1]


def _of_zeros(groups: Groups, zeros: Array, count: Array) -> Array:
    """Returns the product of the zeros in each group, which has `count` of them, or 1 if it has
    none.

    It is written as a polynomial in their sums, so that its first two derivatives are right.
    """
    one = groups.sum(zeros)
    two = jnp.where(count == 2, (one**2 - groups.sum(zeros**2)) / 2, 0)
    return jnp.where(count == 0, 1, jnp.where(count == 1, one, two))


def _smooth(groups: Groups, x: Array) -> Array:
    """Returns the product as a constant times two factors, which give it its derivatives.

    The constant is the product of the elements that are not 0. The first factor is the product of
    each of those over its own constant value, which is 1. The second is the product of the zeros.
    """
    is_zero = x == 0
    constant = groups.product(products.split(lax.stop_gradient(jnp.where(is_zero, 1, x))))
    is_finite = jnp.isfinite(constant.mantissa)

    mantissas = products.split(jnp.where(is_zero | ~jnp.isfinite(x), 1, x)).mantissa
    fixed = lax.stop_gradient(mantissas)
    ratio = _exp_at_zero(groups.sum(_log_at_one(1 + (mantissas - fixed) / fixed)))
    mantissa = jnp.where(is_finite, constant.mantissa, 1) * ratio
    product = products.value_of(Scaled(mantissa, constant.exponent))

    count = groups.sum(is_zero.astype(x.dtype))
    # If a group has a zero, an overflow of its other factors is clamped, so that the product is 0.
    # A real infinity or NaN among them still gives NaN, below.
    product = jnp.where(count > 0, jnp.nan_to_num(product), product)
    product *= _of_zeros(groups, jnp.where(is_zero, x, 0), count)
    endless = jnp.where(is_finite, 1, constant.mantissa) * jnp.where(count > 0, 0, 1)
    return jnp.where(is_finite, product, endless)


def _product(groups: Groups, x: Array) -> Array:
    x = scaling.flushed(x)
    value = products.value_of(groups.product(products.split(lax.stop_gradient(x))))
    return unless_differentiated(value, _smooth(groups, x))


PROD = Mode(
    "prod",
    _product,
    empty=1,
    instead_of_weights="For a weighted product, raise the values to the power of the weights.",
)
