"""Checks `mask`, `weights` and `scores`, and lines their axes up with those of the values."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, sharding
from jaxpool._core.groups import only_where
from jaxpool._core.types import Shape

Results = TypeVar("Results")


def booleans(value: object) -> Array:
    """Checks a mask, and returns it as booleans. Which masks are accepted depends on their dtype,
    so that one means the same under `jit` as outside.
    """
    mask = checks.array("mask", value)
    if mask.dtype == bool:
        return mask
    if not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(
            f"`mask` must hold booleans or integers, got {mask.dtype}. If 1 marks the real "
            "elements, pass `mask != 0`. If it is additive, with 0 for them, pass `mask == 0`. "
            "If it says how much each counts, pass it as `weights`."
        )
    host = checks.concrete(value)
    if host is not None and (host < 0).any():
        raise ValueError(
            f"`mask` holds {host.min()}, and any number but 0 would mark a real element. "
            "For an additive mask, which is 0 for real elements, pass `mask == 0`."
        )
    return mask.astype(bool)


def added_axes(name: str, own: Shape, shape: Shape, pooled: Sequence[int]) -> Shape:
    """Returns the axes of `shape` that an array of shape `own`, such as a mask, lacks.

    NumPy's broadcasting would match a short array with whichever last axes happen to have its
    sizes. Here the array must have one of three forms: the first axes, up to at least the last
    pooled one; the last axes, with size 1 on those that are not pooled unless it has them all; or
    the pooled axes alone. No shape fits two forms with different meanings. `pooled` counts from the
    end.
    """
    rank = len(shape)
    along = sorted(rank + at for at in pooled)

    def fits(axes: Sequence[int], whole: Sequence[int] = (), shared: Sequence[int] = ()) -> bool:
        return len(axes) == len(own) and all(
            (size == shape[at] and at not in shared) or (size == 1 and at not in whole)
            for at, size in zip(axes, own, strict=True)
        )

    first, last = range(len(own)), range(rank - len(own), rank)
    others = [at for at in range(rank) if at not in along] if len(own) < rank else []
    if along[-1] < len(own) < rank and fits(first, whole=[a for a in along if shape[a] != 1]):
        return tuple(range(len(own), rank))
    if len(own) <= rank and fits(last, shared=others):
        return tuple(range(rank - len(own)))
    if fits(along, whole=[at for at in along if shape[at] != 1]):
        return tuple(others)
    raise ValueError(_misfit(name, own, shape, along))


def _misfit(name: str, own: Shape, shape: Shape, along: Sequence[int]) -> str:
    forms = dict.fromkeys([shape[: along[-1] + 1], tuple(shape[at] for at in along)])
    missing = len(shape) - len(own)
    advice = f"Give it the shape {' or '.join(map(str, forms))}, or all {len(shape)} axes"
    advice += " with size 1 where it is shared"
    if missing > 0:
        added = ", ".join(["None"] * missing)
        advice += f": `{name}[{added}]` matches it with the last axes"
        advice += f", and `{name}[:, {added}]` keeps its first axis first"
    return (
        f"`{name}` of shape {own} does not fit values of shape {shape}, which are pooled along "
        f"{'axis' if len(along) == 1 else 'axes'} {', '.join(map(str, along))}. {advice}."
    )


def aligned(name: str, array: Array, shape: Shape, pooled: Sequence[int]) -> Array:
    """`array` at the rank of `shape`, with size 1 along the axes that share it."""
    return lax.expand_dims(array, added_axes(name, array.shape, shape, pooled))


def for_axes(value: object, shape: Shape, pooled: Sequence[int]) -> Array | None:
    return None if value is None else aligned("mask", booleans(value), shape, pooled)


def weights_for_axes(value: object, shape: Shape, pooled: Sequence[int]) -> Array | None:
    if value is None:
        return None
    return aligned("weights", checks.array("weights", value), shape, pooled)


def may_be_additive(value: object) -> bool:
    """Whether a mask is traced and signed. It may then be an additive mask, with negative entries
    that `booleans` could not check for.
    """
    traced = (leaf for leaf in jax.tree.leaves(value) if checks.is_traced(leaf))
    return any(jnp.issubdtype(leaf.dtype, jnp.signedinteger) for leaf in traced)


def spoiled(is_faulty: Array, results: Results) -> Results:
    """Returns `results` with NaN where `is_faulty`. This reports bad traced input, which cannot
    raise.

    Integers get a limit of their dtype, as in `jnp.take`. An index is then negative.
    """

    def marked(is_faulty: Array, y: Array) -> Array:
        return only_where(~is_faulty, y, dtypes.missing(y.dtype))

    return jax.tree.map(
        lambda y: sharding.automatically(marked, is_faulty, y, result=sharding.entries(y)), results
    )


def spoiled_if_additive(
    results: Results, mask: object, shape: Shape, pooled: Sequence[int], keepdims: bool = True
) -> Results:
    """Gives NaN to each example whose traced `mask` holds a negative number.

    Such a mask is additive, as `(1 - mask) * -10000` is. It marks the real elements with 0, so the
    padding was pooled in their place. That is wrong for all of the example's groups, and not only
    for those that hold a negative entry. Only the mask is searched, and never the values.

    Args:
        results: Arrays with the rank of `shape`, or without the pooled axes if not `keepdims`.
        mask: The argument as the caller gave it.
        shape: That of the values which the mask is for.
        pooled: The pooled axes, counted from the end.
    """
    if not may_be_additive(mask):
        return results
    entries = aligned("mask", checks.array("mask", mask), shape, pooled)
    return spoiled((entries < 0).any(tuple(pooled), keepdims=keepdims), results)
