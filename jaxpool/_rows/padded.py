"""Turns the lengths or the mask of padded sequences into a grouping."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.types import Results
from jaxpool._kernels.rows.groups import Grouping, is_per_element
from jaxpool._rows import arguments, execute, whole_axis
from jaxpool._rows.elements import Elements
from jaxpool._statistics.options import Options


def lengths_of(lengths: object, x: Array, axis: int, given: Elements) -> Array | None:
    arguments.one_of(lengths, given.mask)
    return None if lengths is None else arguments.lengths(lengths, given.shape(x, axis)[axis]).array


def require_one_reading(x: Array, given: Elements) -> None:
    """Raises for 2-D inputs with a 2-D mask and no `axis`, which could be `[B, T]` or `[T, D]`."""
    if x.ndim != 2 or given.rows is not None:
        return
    for name in ("mask", "weights", "scores"):
        array = getattr(given, name)
        # A mask of shape `[T, 1]` is not ambiguous, since it can only run along the first axis.
        if array is not None and array.ndim == 2 and (array.shape[1] != 1 or x.shape[1] == 1):
            raise ValueError(
                f"`inputs` of shape {x.shape} with `{name}` of shape {array.shape} could be pooled "
                "along either axis. Pass `axis=-1` if they are [batch, T], as the losses of tokens "
                "are, or `axis=0` if they are [T, features]."
            )


def elements_shape(x: Array, axis: int, given: Elements) -> tuple[int, ...]:
    """The shape of the sequences, once any rows are looked up."""
    if given.rows is not None and given.rows.ndim > axis + 1:
        return (*x.shape[:axis], *given.rows.shape[axis:], *x.shape[axis + 1 :])
    return given.shape(x, axis)


def _rank_with_lengths(x: Array, axis: int, lengths: Array) -> int:
    """Returns how many leading axes of `x` are batch axes or the sequence axis. Batch axes may
    follow the sequence axis, as in `[T, B, D]`, but the last axis then holds features.
    """
    return max(axis + 1, min(lengths.ndim + 1, x.ndim - 1))


def _for_each_sequence(lengths: Array, x: Array, axis: int, rank: int) -> Array:
    """Broadcasts `lengths` to the batch axes of `x`, which are its first `rank` axes without
    `axis`.
    """
    of = f"`inputs` of shape {x.shape} along `axis`={axis}"
    of += ", whose last axis holds features" if axis < x.ndim - 1 else ""
    batch = (*x.shape[:axis], *x.shape[axis + 1 : rank])
    return arguments.leading("lengths", lengths, batch, None, of)


def as_rows(
    x: Array, axis: int, lengths: Array | None, given: Elements
) -> tuple[Array, Grouping, Elements]:
    """Describes padded sequences as groups of rows, with one group in each example. It returns `x`
    with its batch axes first, the grouping, and the elements' arrays to match.
    """
    shape = given.shape(x, axis)
    given, rank = given.fitted(shape, axis), axis + 1
    if given.rows is None and lengths is not None:
        rank = _rank_with_lengths(x, axis, lengths)
    if given.rows is None and given.mask is not None and given.mask.shape[-1] == 1:
        rank = max([rank, *(at + 1 for at, size in enumerate(given.mask.shape) if size != 1)])
    batch = (*x.shape[:axis], *x.shape[axis + 1 : rank])
    lengths = None if lengths is None else _for_each_sequence(lengths, x, axis, rank)
    if rank > axis + 1:
        given = jax.tree.map(lambda a: jnp.broadcast_to(a, shape[:rank] + a.shape[rank:]), given)
        x, given = jax.tree.map(lambda a: jnp.moveaxis(a, axis, rank - 1), (x, given))

    if given.mask is not None and is_per_element(given.mask, rank):
        ids = lax.squeeze(given.mask, range(rank, x.ndim)).astype(jnp.int32) - 1
        return x, Grouping(ids, 1), given._replace(mask=None)
    ends = jnp.full(batch, shape[axis], jnp.int32) if lengths is None else lengths
    return x, Grouping(axiswise.pad(ends[..., None], -1, 1, 0, 0), 1, by_offsets=True), given


def _look_up(
    table: Array,
    axis: int,
    rows: Array,
    lengths: Array | None,
    given: Elements,
    empty: Scalar | None,
    chosen: Options,
) -> Results:
    """Pools several sequences of `rows` from each table, by packing the sequences end to end."""
    batch, features = table.shape[:axis], table.shape[axis + 1 :]
    sequences, size, last = rows.shape[axis:-1], rows.shape[-1], rows.ndim - 1
    given = given.fitted(elements_shape(table, axis, given), last)
    if lengths is not None:
        of = f"`rows` of shape {rows.shape}"
        lengths = arguments.leading("lengths", lengths, (*batch, *sequences), None, of)

    def run(table: Array, lengths: Array | None, given: Elements, empty: Scalar | None) -> Results:
        if lengths is not None:
            real = axiswise.positions(size, -1, rows.ndim) < lengths[..., None]
            given = given._replace(
                mask=axiswise.with_trailing_axes(real, rows.ndim + len(features))
            )
        count = math.prod(sequences)
        starts = lax.iota(jnp.int32, count + 1) * size
        grouping = Grouping(jnp.broadcast_to(starts, (*batch, count + 1)), count, by_offsets=True)
        flat = jax.tree.map(lambda a: lax.collapse(a, axis, last + 1), given)
        found, tree = jax.tree.flatten(execute.pool_rows(table, grouping, flat, empty, chosen))
        if chosen.indices:
            first = axiswise.along(starts[:-1], axis - table.ndim, table.ndim)
            found[1::2] = (jnp.where(at < 0, -1, at - first) for at in found[1::2])
        return jax.tree.unflatten(tree, [y.reshape(*batch, *sequences, *features) for y in found])

    # Each axis of the result is split across devices as the matching axis of `rows` is, or else as
    # that of `table`. A mesh axis can split only one array axis, so the table's split is skipped if
    # its mesh axis is already in use.
    own, split = sharding.entries(table), list(sharding.entries(rows)[:-1]) + [None] * len(features)
    for at, entry in (*enumerate(own[:axis]), *enumerate(own[axis + 1 :], last)):
        taken = {name for used in split for name in sharding.mesh_axes(used)}
        if split[at] is None and taken.isdisjoint(sharding.mesh_axes(entry)):
            split[at] = entry
    return sharding.automatically(run, table, lengths, given, empty, result=tuple(split))


@compiled
def pool_sequences(
    x: Array,
    lengths: Array | None,
    given: Elements,
    empty: Scalar | None,
    *,
    axis: int,
    chosen: Options,
) -> Results:
    if given.rows is not None and given.rows.ndim > axis + 1:
        return _look_up(x, axis, given.rows, lengths, given, empty, chosen)
    if whole_axis.suits(given, chosen):
        if lengths is not None:
            lengths = _for_each_sequence(lengths, x, axis, _rank_with_lengths(x, axis, lengths))
        return whole_axis.pool_masked_axis(x, axis, lengths, given, empty, chosen)
    x, grouping, given = as_rows(x, axis, lengths, given)
    pooled = execute.pool_rows(x, grouping, given, empty, chosen)
    return jax.tree.map(lambda y: lax.squeeze(y, [grouping.array.ndim - 1]), pooled)
