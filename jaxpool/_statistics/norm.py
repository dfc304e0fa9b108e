"""The Lp norm, `sum(abs(x)^p)^(1/p)`.

The square of 1e20 overflows float32 though the norm fits, and that of 1e-25 is 0. So the powers are
taken relative to the group's largest magnitude, as `hypot` takes them.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array

from jaxpool._core import scaling
from jaxpool._core.groups import Groups
from jaxpool._core.merging import Frame, Merge, Sums
from jaxpool._statistics.mode import Mode


def _unit(frame: Frame) -> Array:
    return scaling.unit_for_squares(frame.size)


def _moved_squares(sums: Sums, _: Array, own: Array, scale: Array) -> Sums:
    ratio = scale * scaling.reciprocal_of_binade(own)
    return (sums[0] * ratio * ratio,)


# Elements are divided by a scale near their group's largest magnitude, so that their powers stay in
# range. For `p=2` that scale can be a power of two, so the division becomes an exact product with
# its reciprocal.
_SQUARES = Merge(
    ("size",),
    lambda x, scale: ((x * scale) ** 2,),
    _moved_squares,
    lambda frame: scaling.reciprocal_of_binade(_unit(frame)),
    is_finite_at_zero=True,
)


@functools.cache
def _powers(p: float) -> Merge:
    def terms(x: Array, frame: Frame) -> Sums:
        return (scaling.power(scaling.fraction(jnp.abs(x), scaling.norm_scale(frame.size)), p),)

    def moved(sums: Sums, _: Array, own: Frame, frame: Frame) -> Sums:
        (ratio,) = terms(own.size, frame)
        return (sums[0] * jnp.where(ratio <= 1, ratio, 1),)

    return Merge(("size",), terms, moved, is_finite_at_zero=True)


def _norm(groups: Groups, x: Array, p: float) -> Array:
    if p in (1, math.inf):
        # `x * sign(x)` stands for `abs(x)`, since JAX gives `abs` the derivative 1 at 0, and a
        # norm's should be 0.
        return (groups.sum if p == 1 else groups.max)(x * jnp.sign(x))
    frame, (total,), *_ = groups.merged(_SQUARES if p == 2 else _powers(p), x)
    scale = _unit(frame) if p == 2 else scaling.norm_scale(frame.size)
    return scale * scaling.power(total, 1 / p)


LP = Mode(
    "lp",
    _norm,
    parameters=("p",),
    instead_of_weights="For a weighted norm, multiply the values by `weights ** (1 / p)`.",
)
