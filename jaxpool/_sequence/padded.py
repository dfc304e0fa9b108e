"""Turns the lengths or the mask of padded sequences into a grouping."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, compat, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._kernels.rows.groups import Grouping
from jaxpool._sequence import arguments, execute
from jaxpool._sequence.gathered import is_per_element
from jaxpool._sequence.options import Elements, Options, Results


def sequence_axis(x: Array, axis: object) -> int:
    """Counted from the start."""
    if not -x.ndim <= (at := checks.integer("axis", axis, -64, 63)) < x.ndim:
        raise ValueError(
            f"`axis`={at} is out of range for `inputs` of shape {x.shape}. "
            "Pass the axis that the sequences run along."
        )
    return at % x.ndim


def lengths_of(lengths: object, x: Array, axis: int, given: Elements) -> Array | None:
    arguments.one_of(lengths, given.mask)
    return None if lengths is None else arguments.lengths(lengths, given.shape(x, axis)[axis]).array


def as_rows(
    x: Array, axis: int, lengths: Array | None, given: Elements
) -> tuple[Array, Grouping, Elements]:
    """`x` with its batch axes first, its one group in each batch row, and the fitted elements."""
    shape = given.shape(x, axis)
    given, rank = given.fitted(shape, axis), axis + 1
    # Batch axes may also follow the sequence axis, though the last axis then holds features.
    if given.rows is None and lengths is not None:
        rank = max(rank, min(lengths.ndim + 1, x.ndim - 1))
    if given.rows is None and given.mask is not None and given.mask.shape[-1] == 1:
        rank = max([rank, *(at + 1 for at, size in enumerate(given.mask.shape) if size != 1)])
    batch = (*x.shape[:axis], *x.shape[axis + 1 : rank])
    if lengths is not None:
        of = f"`inputs` of shape {x.shape} along `axis`={axis}"
        of += ", whose last axis holds features" if axis < x.ndim - 1 else ""
        lengths = arguments.leading("lengths", lengths, batch, None, of)
    if rank > axis + 1:
        given = jax.tree.map(lambda a: jnp.broadcast_to(a, shape[:rank] + a.shape[rank:]), given)
        x, given = jax.tree.map(lambda a: jnp.moveaxis(a, axis, rank - 1), (x, given))

    if given.mask is not None and is_per_element(given.mask, rank):
        ids = lax.squeeze(given.mask, range(rank, x.ndim)).astype(jnp.int32) - 1
        return x, Grouping(ids, 1), given._replace(mask=None)
    if compat.exporting_to_onnx():  # which cannot slice offsets with a symbolic batch
        ids = jnp.zeros((*batch, shape[axis]), jnp.int32)
        if lengths is not None:
            ids = jnp.where(axiswise.positions(shape[axis], -1, rank) < lengths[..., None], ids, -1)
        return x, Grouping(ids, 1), given
    ends = jnp.full(batch, shape[axis], jnp.int32) if lengths is None else lengths
    return x, Grouping(axiswise.pad(ends[..., None], -1, 1, 0, 0), 1, by_offsets=True), given


def _look_up(
    table: Array, rows: Array, lengths: Array | None, given: Elements, empty: Scalar | None,
    options: Options,
) -> Results:  # fmt: skip
    """Sequences of rows of one table, which are packed end to end."""
    batch, size, axis = rows.shape[:-1], rows.shape[-1], rows.ndim - 1
    given = given.fitted((*rows.shape, *table.shape[1:]), axis)
    if lengths is not None:
        lengths = arguments.leading(
            "lengths", lengths, batch, None, f"`rows` of shape {rows.shape}"
        )

    def run(table: Array, lengths: Array | None, given: Elements, empty: Scalar | None) -> Results:
        if lengths is not None:
            real = axiswise.positions(size, -1, axis + 1) < lengths[..., None]
            given = given._replace(mask=axiswise.with_trailing_axes(real, axis + table.ndim))
        count = math.prod(batch)
        starts = lax.iota(jnp.int32, count + 1) * size
        flat = jax.tree.map(lambda a: lax.collapse(a, 0, axis + 1), given)
        pooled = execute.pool(table, Grouping(starts, count, by_offsets=True), flat, empty, options)
        found, tree = jax.tree.flatten(pooled)
        if options.indices:
            first = axiswise.with_trailing_axes(starts[:-1], table.ndim)
            found[1::2] = (jnp.where(at < 0, -1, at - first) for at in found[1::2])
        return jax.tree.unflatten(tree, [y.reshape(*batch, *y.shape[1:]) for y in found])

    split = sharding.entries(rows)[:-1]
    taken = {name for entry in split for name in sharding.mesh_axes(entry)}
    for entry in sharding.entries(table)[1:]:
        split += (entry if taken.isdisjoint(sharding.mesh_axes(entry)) else None,)
    return sharding.automatically(run, table, lengths, given, empty, result=split)


@compiled
def pool(
    x: Array,
    lengths: Array | None,
    given: Elements,
    empty: Scalar | None,
    *,
    axis: int,
    options: Options,
) -> Results:
    if axis == 0 and given.rows is not None and given.rows.ndim > 1:
        return _look_up(x, given.rows, lengths, given, empty, options)
    x, grouping, given = as_rows(x, axis, lengths, given)
    pooled = execute.pool(x, grouping, given, empty, options)
    return jax.tree.map(lambda y: lax.squeeze(y, [grouping.array.ndim - 1]), pooled)
