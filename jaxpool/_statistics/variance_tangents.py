"""The tangents of a mean and a variance that a kernel found in one pass.

JAX cannot differentiate such a kernel, so the tangents are written out. With weights `w`, their
total `m`, and `d = x - mean`:

    change of the mean     = sum(w * dx + dw * d) / m
    change of the variance = sum(2 * w * d * dx + dw * (d^2 - variance)) / (m - ddof)

Taken as they stand, these leave the range of floats: for a deviation of 1e37 over 1,000 elements,
the backward pass would multiply by 1 / (std * m), which is 0. So `d` is measured in units of the
deviation and `w` in units of the total weight. Both units are powers of two.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpool._core import scaling
from jaxpool._core.groups import guarded, is_kept


class Reducing(NamedTuple):
    """The groups, as the two linear functions that a tangent needs."""

    sum: Callable[[Array], Array]
    expand: Callable[[Array], Array]  # gives each element its group's value


@dataclasses.dataclass(frozen=True)
class Found:
    """What the kernel found for each group.

    Attributes:
        bare: "var", "std" or both, by name, without `eps`. The derivative by the weights needs the
            variance alone, and taking `eps` off again would lose the digits of a small one.
        centre: The mean as a float.
        residual: What the rounding of `centre` left out, which matters far from zero.
        count: The number of elements, or their total weight, which may have overflowed.
    """

    bare: Mapping[str, Array]
    centre: Array
    residual: Array
    count: Array
    ddof: float
    eps: float

    @functools.cached_property
    def spreads(self) -> Mapping[str, Array]:
        """The same statistics with `eps` added to the variance, which are the caller's results."""
        if not self.eps:
            return self.bare
        return {
            name: bare + self.eps if name == "var" else _root_with(self.eps, bare)
            for name, bare in self.bare.items()
        }

    @functools.cached_property
    def scale(self) -> Array:
        """A power of two that brings a typical distance from the centre near 1. It is 1 without
        "std".
        """
        if "std" in self.spreads:
            return scaling.inverse_binade(self.spreads["std"])
        return jnp.ones_like(self.centre)

    def changes(self, centred: Array, mass: Array, ddof: Array | float) -> dict[str, Array]:
        """Returns the tangents of "var" and "std". `centred` is the sum of `w * dx * d * scale /
        2`, with the weights in the same unit as `mass`.
        """
        half = centred * jnp.where(mass > ddof, 2 / scaling.nonzero(mass - ddof), 0)
        found = {}
        if "var" in self.spreads:
            found["var"] = 2 * half * scaling.reciprocal_of_binade(self.scale)
        if "std" in self.spreads:
            std = self.spreads["std"]
            factor = 1 / scaling.nonzero(std * self.scale)
            found["std"] = half * jnp.where(scaling.is_zero(std), 0, factor)
        return found


def tangents(
    groups: Reducing,
    found: Found,
    x: Array,
    weights: Array | None,
    of_x: Array | None,
    of_weights: Array | None,
) -> dict[str, Array]:
    """Returns the tangents of "mean" and of whichever of "var" and "std" were found, by name.

    `of_x` and `of_weights` are the tangents of `x` and of the weights, or None where they are zero.
    """
    mass = found.count
    ddof: Array | float = found.ddof
    # Both sides are halved, so that their difference cannot overflow. The residual is halved below
    # to match, and `Found.changes` makes up for the factor.
    halves = (x if weights is None else guarded(x, weights)) / 2 - groups.expand(found.centre) / 2
    scaled = halves * groups.expand(found.scale)
    if weights is not None:
        lighter = scaling.reciprocal_of_binade(scaling.unit_of_weights(found.count))
        shares, scaled = weights * groups.expand(lighter), guarded(scaled, weights)
        mass, ddof = groups.sum(shares), found.ddof * lighter

    # There is a term for the change of `x`, and one for that of the weights. Each is a pair: what
    # it adds to the variance's tangent, and to the mean's.
    terms = []
    if of_x is not None:
        if weights is not None:
            of_x = jnp.where(is_kept(x, weights), of_x, 0) * shares
        centred, moved = groups.sum(of_x * scaled), groups.sum(of_x)
        terms.append((centred - found.residual / 2 * found.scale * moved, moved))
    if of_weights is not None:
        of_shares, residual = of_weights * groups.expand(lighter), groups.expand(found.residual) / 2
        exact = halves - residual
        excess = exact * (scaled - residual * groups.expand(found.scale))
        excess -= groups.expand(_scaled_variance(found)) / 4
        terms.append((groups.sum(of_shares * excess), groups.sum(of_shares * 2 * exact)))
    centred, moved = (functools.reduce(jnp.add, own) for own in zip(*terms, strict=True))
    return {"mean": moved / scaling.nonzero(mass), **found.changes(centred, mass, ddof)}


def _scaled_variance(found: Found) -> Array:
    """The variance without `eps`, times the scale."""
    if "std" in found.bare:
        return found.bare["std"] * (found.bare["std"] * found.scale)
    return found.bare["var"]


def _root_with(eps: float, std: Array) -> Array:
    """Returns `sqrt(std^2 + eps)`, also where the square would overflow."""
    scale = jnp.minimum(scaling.inverse_binade(std), 1)
    return jnp.sqrt((std * scale) ** 2 + eps * scale * scale) * scaling.reciprocal_of_binade(scale)
