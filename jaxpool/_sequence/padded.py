"""Turns the lengths or the mask of padded sequences into a grouping."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise, checks, masks
from jaxpool._sequence import arguments
from jaxpool._sequence.row_groups import Grouping


def check(
    x: Array, axis: object, lengths: object, mask: object
) -> tuple[int, Array | None, Array | None]:
    """The sequence axis, counted from the start; the lengths; and the mask."""
    if not -x.ndim <= (at := checks.integer("axis", axis, -64, 63)) < x.ndim:
        raise ValueError(
            f"`axis`={at} is out of range for `inputs` of shape {x.shape}. "
            "Pass the axis that the sequences run along."
        )
    arguments.one_of(lengths, mask)
    sizes = None if lengths is None else arguments.lengths(lengths, x.shape[at]).array
    return at % x.ndim, sizes, None if mask is None else masks.booleans(mask)


def as_rows(
    x: Array, axis: int, lengths: Array | None, mask: Array | None, weights: Array | None
) -> tuple[Array, Grouping, Array | None]:
    """`x` with its batch axes first, its one group in each batch row, and the weights."""
    given = {"mask": mask, "weights": weights}
    per_row = {
        name: arguments.without_features(array, x.shape, axis)
        for name, array in given.items()
        if array is not None
    }
    # Batch axes may also follow the sequence axis, though the last axis then holds features.
    ranks = [array.ndim for array in per_row.values()] + [
        0 if lengths is None else lengths.ndim + 1
    ]
    rank = max(axis + 1, min(max(ranks), x.ndim - 1))
    per_row = {name: arguments.per_row(name, a, x.shape, rank, axis) for name, a in per_row.items()}
    batch = (*x.shape[:axis], *x.shape[axis + 1 : rank])
    if lengths is not None:
        of = f"`inputs` of shape {x.shape} along `axis`={axis}"
        of += ", whose last axis holds features" if axis < x.ndim - 1 else ""
        lengths = arguments.leading("lengths", lengths, batch, None, of)
    if rank > axis + 1:
        x, per_row = jax.tree.map(lambda a: jnp.moveaxis(a, axis, rank - 1), (x, per_row))

    if mask is not None:
        return x, Grouping(per_row["mask"].astype(jnp.int32) - 1, 1), per_row.get("weights")
    ends = jnp.full(batch, x.shape[rank - 1], jnp.int32) if lengths is None else lengths
    offsets = axiswise.pad(ends[..., None], -1, 1, 0, 0)
    return x, Grouping(offsets, 1, by_offsets=True), per_row.get("weights")
