"""The variance and the standard deviation.

Both come from the sums of the elements' offsets from their group's centre, and of those offsets'
squares. Offsets are exact where elements lie close together, and are 0 where they are equal. The
centre is a constant, so the derivatives of every order are as accurate as the values.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpool._core import scaling
from jaxpool._core.groups import Groups
from jaxpool._core.merging import Frame, Merge, Sums, Totals
from jaxpool._statistics.mode import Mode


class _Origin(NamedTuple):
    """What a group's offsets are measured from. An offset is `x * scale - centre * scale`, which
    cannot overflow as `x - centre` could.
    """

    centre: Array
    scale: Array


def _unit(frame: Frame, eps: float) -> Array:
    """The power of two that offsets are measured in, so that their squares fit.

    With an `eps` it is at least 1. Tiny squares then do not matter, and magnifying them would
    shrink their gradient.
    """
    unit = scaling.unit_for_squares(frame.size)
    return jnp.maximum(unit, 1) if eps else unit


def _offset(x: Array, origin: _Origin) -> Array:
    return x * origin.scale - origin.centre * origin.scale


def _terms(x: Array, origin: _Origin) -> Sums:
    offset = _offset(x, origin)
    # An offset from the centre whose square would overflow is set to 0. The scale keeps every
    # finite element that counts in range. So this affects only an element of weight 0, which adds
    # nothing anyway, or an infinity, whose group `finished` turns into NaN.
    offset = jnp.where(jnp.abs(offset) > float(jnp.finfo(x.dtype).max) ** 0.5, 0, offset)
    return offset, offset * offset


def _moved(sums: Sums, mass: Array, own: _Origin, origin: _Origin) -> Sums:
    ratio = origin.scale * scaling.reciprocal_of_binade(own.scale)
    shift = _offset(own.centre, origin)
    offsets, squares = sums[0] * ratio, sums[1] * ratio * ratio
    return offsets + mass * shift, squares + shift * (2 * offsets + mass * shift)


@functools.cache
def moments(eps: float) -> Merge:
    def origin(frame: Frame) -> _Origin:
        return _Origin(frame.centre, scaling.reciprocal_of_binade(_unit(frame, eps)))

    return Merge(("size", "centre"), _terms, _moved, origin, is_finite_at_zero=True)


def mean_and_residual(totals: Totals, eps: float) -> tuple[Array, Array]:
    """Returns the mean rounded to a float, and the residual that this rounding left out."""
    centre = totals.frame.centre
    offset = totals.sums[0] / scaling.nonzero(totals.mass) * _unit(totals.frame, eps)
    mean = centre + offset
    return mean, (centre - mean) + offset


def finished(totals: Totals, root: bool, ddof: float, eps: float) -> Array:
    """Returns the variance, or with `root` the standard deviation. The latter is right even where
    the variance itself would overflow.
    """
    mass, unit = scaling.nonzero(totals.mass), _unit(totals.frame, eps)
    mean, square = (total / mass for total in totals.sums)
    scaled = square - mean * mean
    # Rounding can make the variance slightly negative, and it is then set to 0. A clearly negative
    # one comes from negative weights, and is kept.
    scaled = jnp.where((scaled < 0) & (scaled > -1e-3 * square), 0, scaled)
    scaled *= jnp.where(jnp.isfinite(totals.frame.size), 1, jnp.nan)
    if ddof:
        # `totals.mass` is the total weight divided by `totals.unit`. `ddof` is divided likewise,
        # since multiplying the mass back could overflow.
        freedom = totals.mass - ddof / totals.unit
        scaled *= totals.mass / jnp.where(freedom > 0, freedom, 1)
    if not root:
        return scaled * unit * unit + eps
    if not eps:
        return unit * scaling.power(scaled, 0.5)
    unit = jnp.where(scaled == 0, 1, unit)
    return unit * jnp.sqrt(scaled + eps * scaling.reciprocal_of_binade(unit) ** 2)


def _formula(root: bool, groups: Groups, x: Array, ddof: float, eps: float) -> Array:
    return finished(groups.merged(moments(eps), x), root, ddof, eps)


STD, VAR = (
    Mode(name, functools.partial(_formula, root), parameters=("ddof", "eps"), takes_weights=True)
    for name, root in (("std", True), ("var", False))
)
