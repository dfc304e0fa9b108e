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
    """An offset is `x * scale - centre * scale`, which cannot overflow."""

    centre: Array
    scale: Array


def _origin(frame: Frame) -> _Origin:
    return _Origin(frame.centre, 1 / scaling.unit_for_squares(frame.size))


def _offset(x: Array, origin: _Origin) -> Array:
    return x * origin.scale - origin.centre * origin.scale


def _terms(x: Array, origin: _Origin) -> Sums:
    offset = _offset(x, origin)
    # Only an element of weight 0, or an infinity, can lie so far out that its square overflows.
    offset = jnp.where(jnp.abs(offset) > float(jnp.finfo(x.dtype).max) ** 0.5, 0, offset)
    return offset, offset * offset


def _moved(sums: Sums, mass: Array, own: _Origin, origin: _Origin) -> Sums:
    ratio, shift = origin.scale / own.scale, _offset(own.centre, origin)
    offsets, squares = sums[0] * ratio, sums[1] * ratio * ratio
    return offsets + mass * shift, squares + shift * (2 * offsets + mass * shift)


MOMENTS = Merge(("size", "centre"), _terms, _moved, _origin)


def mean_and_residual(totals: Totals) -> tuple[Array, Array]:
    """The mean as a float, and what its rounding left out."""
    unit, centre = scaling.unit_for_squares(totals.frame.size), totals.frame.centre
    offset = totals.sums[0] / scaling.nonzero(totals.mass) * unit
    mean = centre + offset
    return mean, (centre - mean) + offset


def correction(count: Array, ddof: float) -> Array:
    """`count / (count - ddof)`, where that is positive."""
    return count / jnp.where(count > ddof, count - ddof, 1)


def finished(totals: Totals, root: bool, ddof: float, eps: float) -> Array:
    """The variance, or its root, whose square need not fit."""
    mass, unit = scaling.nonzero(totals.mass), scaling.unit_for_squares(totals.frame.size)
    mean, square = (total / mass for total in totals.sums)
    scaled = square - mean * mean
    # Rounding can leave a little less than 0. More than that comes from negative weights.
    scaled = jnp.where((scaled < 0) & (scaled > -1e-3 * square), 0, scaled)
    scaled *= jnp.where(jnp.isfinite(totals.frame.size), 1, jnp.nan)
    if ddof:
        scaled *= correction(totals.mass * totals.unit, ddof)
    if not root:
        return scaled * unit * unit + eps
    if not eps:
        return unit * scaling.power(scaled, 0.5)
    outer = jnp.where((unit > 1) & (scaled != 0), unit, 1)
    inner = unit / outer
    return outer * jnp.sqrt(scaled * inner * inner + eps * (1 / outer) ** 2)


def _formula(root: bool, groups: Groups, x: Array, ddof: float, eps: float) -> Array:
    return finished(groups.merged(MOMENTS, x), root, ddof, eps)


STD, VAR = (
    Mode(name, functools.partial(_formula, root), parameters=("ddof", "eps"), takes_weights=True)
    for name, root in (("std", True), ("var", False))
)
