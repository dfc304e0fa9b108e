"""Statistics as sums that partial groups can share, so that groups may overlap.

Squares and exponentials leave the range of floats, and differences of large sums lose their digits.
So a group's terms are taken relative to its frame: a few constants that describe its elements. To
join parts into a larger group, each part's sums are moved into the common frame, and added. Nothing
is ever subtracted from a total, so a NaN or a huge value spoils only the groups that hold it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxpool._core import scaling

Sums: TypeAlias = tuple[Array, ...]
FRAME = "frame"  # Frames get this checkpoint name, so that the backward pass saves them.
_MOST_ABOVE_LEVEL = 40


class Frame(NamedTuple):
    """Constants of one group. Those that its statistic does not need are None."""

    peak: Any = None  # the largest element
    size: Any = None  # the largest magnitude
    # a finite number near the mean, and exactly the elements' value if all are equal
    centre: Any = None


@dataclasses.dataclass(frozen=True)
class Merge:
    """The sums that a statistic is made of.

    Attributes:
        needs: The fields of `Frame` that it reads.
        terms: `(x, reference) -> terms`: what one element adds to each sum.
        moved: `(sums, mass, own, reference) -> sums`: a part's sums, which are relative to the
            reference `own`, relative to another. It must be linear in `sums` and `mass`, the
            part's total weight.
        reference: `frame -> reference`: what to compute once for each group, if not the frame.
        is_finite_at_zero: Promises that the terms and their derivatives are finite at 0, which is
            what an absent element holds. Without the promise, each term costs a test more.
    """

    needs: tuple[str, ...]
    terms: Callable[[Array, Any], Sums]
    moved: Callable[[Sums, Array, Any, Any], Sums]
    reference: Callable[[Frame], Any] = Frame._make
    is_finite_at_zero: bool = False

    def terms_of(self, x: Array, reference: Any, weights: Array) -> Sums:
        """Returns the elements' terms, such that one of weight 0 adds nothing even if its term is
        not finite, as `log(0)` is.
        """
        if self.is_finite_at_zero:
            return self.terms(x, reference)
        trial = self.terms(lax.stop_gradient(x), reference)
        is_finite = functools.reduce(jnp.logical_and, map(jnp.isfinite, trial))
        is_skipped = (weights == 0) & (~is_finite | (x == 0))
        # A skipped element is replaced by 1 before its term is computed. If only the term were
        # replaced, the gradient would hold 0 times the term's infinite derivative, which is NaN.
        safe = self.terms(jnp.where(is_skipped, 1, x), reference)
        return tuple(
            jnp.where(is_skipped, jnp.where(jnp.isfinite(own), own, 0), term)
            for own, term in zip(trial, safe, strict=True)
        )


# The `Merge` of a plain sum, in which each element's term is the element itself.
VALUES = Merge((), lambda x, _: (x,), lambda sums, *_: sums, is_finite_at_zero=True)


class Totals(NamedTuple):
    """Each group's weighted sums and total weight, both in multiples of `unit`."""

    frame: Frame
    sums: Sums
    mass: Array
    unit: Array | float = 1.0


class Partial(NamedTuple):
    """Part of a group. Its sums and its mass are 0 where there is no element.

    They are in multiples of `weight_unit * exp(level)`. The unit is a power of two near the part's
    largest weight, and the level is its largest score. Both are constants that keep the sums in
    range, and each is None where there are no weights or no scores.
    """

    frame: Frame
    sums: Sums
    mass: Array
    weight_unit: Any = None
    level: Any = None

    @property
    def is_present(self) -> Array:
        return (self.mass if self.weight_unit is None else self.weight_unit) != 0

    def only_kept(self, zeroed: Callable[[Array], Array]) -> "Partial":
        """Makes those parts absent that `zeroed` sets to 0. They get the lowest level, since 0
        could pass for the largest score of their group.
        """
        kept = jax.tree.map(zeroed, self)
        if self.level is None:
            return kept
        is_kept = zeroed(jnp.ones_like(self.level)) != 0
        return kept._replace(level=jnp.where(is_kept, kept.level, jnp.finfo(self.level.dtype).min))


class Parts(Protocol):
    """The partial results that one stage joins into each group, with a sum and a max over them."""

    @property
    def example(self) -> Partial:
        """Any one of the parts. It shows which fields of `Partial` are in use."""

    def sum(self, term: Callable[[Partial], Array]) -> Array: ...

    def max(self, term: Callable[[Partial], Array]) -> Array: ...

    def expand(self, pooled: Array) -> Array:
        """Reshapes a value for each group so that it broadcasts against that group's parts."""


@dataclasses.dataclass(frozen=True)
class ListedParts:
    """`Parts` for which each group has the same few parts. Each is an array with the shape of the
    result.
    """

    parts: Sequence[Partial]

    @property
    def example(self) -> Partial:
        return self.parts[0]

    def sum(self, term: Callable[[Partial], Array]) -> Array:
        return functools.reduce(jnp.add, map(term, self.parts))

    def max(self, term: Callable[[Partial], Array]) -> Array:
        return functools.reduce(jnp.maximum, map(term, self.parts))

    def expand(self, pooled: Array) -> Array:
        return pooled


def centre_between(mean: Array, low: Array, high: Array) -> Array:
    """The mean, moved to within the elements and made finite.

    A rounded mean of equal elements can miss them, and one of huge elements can overflow.
    """
    centre = jnp.minimum(jnp.maximum(jnp.where(mean == mean, mean, 0), low), high)
    return jnp.where(jnp.isfinite(centre), centre, 0)


def elements(
    merge: Merge, x: Array, weights: Array | None = None, scores: Array | None = None
) -> Partial:
    """Makes each element a `Partial` of its own, for the first stage. Its `sums` hold just its
    value, since its terms depend on a frame that is not known yet.
    """
    fixed, mass = lax.stop_gradient(x), jnp.ones((1,) * x.ndim, jnp.finfo(x.dtype).dtype)
    fields = {name: jnp.abs(fixed) if name == "size" else fixed for name in merge.needs}
    weight_unit = level = None
    if weights is not None:
        weight_unit = jnp.where(weights == 0, 0, scaling.binade(weights))
        mass = weights * scaling.inverse_binade(weights)
    if scores is not None:
        level = lax.stop_gradient(jnp.maximum(scores, jnp.finfo(scores.dtype).min))
        weight_unit = jnp.where(scores == -jnp.inf, 0, mass if weight_unit is None else weight_unit)
        mass = mass * jnp.exp(scores - level)
    return Partial(Frame(**fields), (x,), mass, weight_unit, level)


def joined(merge: Merge, parts: Parts, are_elements: bool) -> Partial:
    """Runs one stage, which joins the parts of each group into one.

    It finds the common weight unit, level and frame, moves each part's sums into them, and adds. In
    the first stage the parts `are_elements`, and their terms are computed in the common frame.
    """
    example = parts.example

    def largest(field: Callable[[Partial], Any]) -> Array:
        return parts.max(lambda part: jnp.where(part.is_present, field(part), -jnp.inf))

    weight_unit = (
        None
        if example.weight_unit is None
        else jnp.maximum(largest(lambda part: part.weight_unit), 0)
    )

    def bound(field: Callable[[Partial], Any]) -> Array:
        """The largest `field` of the parts that are present, or of all parts if none is.

        Elements that all weigh 0 still need a frame and a level, for the derivatives by their
        weights.
        """
        if weight_unit is None:
            return largest(field)
        return jnp.where(weight_unit == 0, parts.max(field), largest(field))

    level = None if example.level is None else jnp.nan_to_num(bound(lambda part: part.level))

    def counted(part: Partial, value: Array) -> Array:
        """Rescales a part's `value` from its own weight unit and level to those of its group."""
        if weight_unit is None or part.weight_unit is None:
            return value
        inverse_unit = parts.expand(scaling.inverse_binade(weight_unit))
        factor = scaling.nonzero(part.weight_unit) * inverse_unit
        if level is not None and part.level is not None:
            # Only a part of weight 0 can lie above its group's level. The bound keeps its cotangent
            # finite, since that is then multiplied by 0.
            factor *= jnp.exp(jnp.minimum(part.level - parts.expand(level), _MOST_ABOVE_LEVEL))
        # The factor can be infinite only for an absent part, whose value is 0. Clamping it keeps
        # the product from being NaN.
        return value * jnp.minimum(factor, jnp.finfo(factor.dtype).max).astype(value.dtype)

    mass = parts.sum(lambda part: counted(part, part.mass))
    fields = {}
    if "peak" in merge.needs:
        fields["peak"] = bound(lambda part: part.frame.peak)
    if "size" in merge.needs:
        fields["size"] = jnp.maximum(bound(lambda part: part.frame.size), 0)
    if "centre" in merge.needs:
        total = parts.sum(lambda p: lax.stop_gradient(counted(p, p.mass)) * p.frame.centre)
        low, high = -bound(lambda p: -p.frame.centre), bound(lambda p: p.frame.centre)
        fields["centre"] = centre_between(total / lax.stop_gradient(mass), low, high)
    frame = Frame(**{name: checkpoint_name(value, FRAME) for name, value in fields.items()})
    reference = jax.tree.map(parts.expand, merge.reference(frame))
    known: dict[int, Sums] = {}

    def sums_of(part: Partial) -> Sums:
        if id(part) not in known:
            if are_elements:
                share = counted(part, part.mass)
                terms = merge.terms_of(part.sums[0], reference, part.mass)
                known[id(part)] = tuple(term * share.astype(term.dtype) for term in terms)
            else:
                moved = merge.moved(part.sums, part.mass, merge.reference(part.frame), reference)
                known[id(part)] = tuple(counted(part, term) for term in moved)
        return known[id(part)]

    def total_of(number: int) -> Array:
        return parts.sum(lambda part: sums_of(part)[number])

    return Partial(
        frame, tuple(map(total_of, range(len(sums_of(example))))), mass, weight_unit, level
    )


def totals(whole: Partial) -> Totals:
    """Turns the `Partial` of whole groups into their `Totals`. If there are scores, the caller must
    still divide by the softmax's sum.
    """
    unit = 1.0 if whole.weight_unit is None else scaling.nonzero(whole.weight_unit)
    return Totals(whole.frame, whole.sums, whole.mass, unit)
