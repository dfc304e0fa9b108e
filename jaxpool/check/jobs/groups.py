"""Groups of rows: segments, ragged and padded sequences, spans, and attention over them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxpool
from jaxpool.check.arithmetic import needed_by
from jaxpool.check.jobs.base import Expected, Function, Job, Shape, by_differences
from jaxpool.check.jobs.inputs import Names, below, noise, per_element, wide
from jaxpool.check.oracles import sequences

Count = Callable[[Shape], int]
_EXTREMES = ("max", "min")


def one_for(rows: int) -> Count:
    """Returns a function that gives the number of groups for a shape: one for every `rows` rows."""
    return lambda shape: max(shape[0] // rows, 1)


def on_members(modes: str, x: Any, cotangent: Any, members: Any, **given: Any) -> Expected:
    """The oracle for a batch, where `members[..., group, :]` marks the elements of a group.

    Several modes are written "max+std", and stand for the sum of their results.
    """
    shapes, (count, size) = (cotangent.shape, x.shape), members.shape[-2:]
    cotangent = cotangent.reshape(len(x), count, -1, x.shape[-1])
    x = x.reshape(len(x), -1, *cotangent.shape[2:])
    given = {name: array.reshape(len(x), size, -1) for name, array in given.items()}
    members = members & given.get("mask", np.ones((len(x), size, 1), bool)).mT
    values, gradient = np.zeros(cotangent.shape), np.zeros(x.shape)
    indices = np.full(cotangent.shape, -1)
    for n, group, head in np.ndindex(cotangent.shape[:-1]):
        own, at = np.flatnonzero(members[n, group]), (n, group, head, None)
        rows = given["rows"][n, own, 0] if "rows" in given else own
        weights = given["weights"][n, own, 0] if "weights" in given else np.ones(len(own))
        if "scores" in given:
            terms = np.exp(given["scores"][n, own, head])
            weights = weights * terms / terms.sum()
        if not len(own):
            values[at] = -np.inf if modes == "logsumexp" else 0
        for mode in modes.split("+") if len(own) else ():
            found = sequences.pool(mode, x[n, rows, head], 0 * own, 1, weights, 0, cotangent[at])
            values[at] += found[0]
            indices[at] = own[found[1]]
            np.add.at(gradient, (n, rows, head), found[2])
    return values.reshape(shapes[0]), indices.reshape(shapes[0]), gradient.reshape(shapes[1])


def between(starts: Any, ends: Any, size: int) -> Any:
    return (starts[..., None] <= np.arange(size)) & (np.arange(size) < ends[..., None])


def _in_modes(function: Function, modes: str) -> Function:
    if "+" not in modes:
        return partial(function, mode=modes)
    several = partial(function, mode=tuple(modes.split("+")))
    return lambda x, **more: jnp.asarray(sum(map(wide, several(x, **more))), x.dtype)


def _traits(modes: str, given: Names = ()) -> dict[str, Any]:
    """The fields of a `Job` that follow from its modes."""
    return {"functions": needed_by(modes, given), "has_winners": modes in _EXTREMES}


def _elements(given: Names, shape: Shape, elements: Shape) -> dict[str, Array]:
    """Makes the arrays that `given` names, with an entry for each element. `elements` is their
    shape, which replaces the first axes of the input's `shape`.
    """
    made = {
        "rows": below(shape[len(elements) - 1], elements, 5),
        "scores": 4 * noise((*elements, *shape[len(elements) : -1], 1), 6),
    }
    return per_element(given, elements) | {name: made[name] for name in made if name in given}


def _softmax(scores: Array, segment_ids: Array, count: int) -> Array:
    peak = jax.ops.segment_max(jax.lax.stop_gradient(scores), segment_ids, count)
    terms = jnp.exp(scores - peak[segment_ids])
    return terms / jax.ops.segment_sum(wide(terms), segment_ids, count)[segment_ids]


def _scattered(modes: str, x: Array, ids: Array, count: int, ordered: bool, **given: Any) -> Array:
    """The plain way, by `jax.ops`."""
    by_ids: Any = {"segment_ids": ids, "num_segments": count, "indices_are_sorted": ordered}
    add: Function = partial(jax.ops.segment_sum, **by_ids)
    elements = wide(x)[given["rows"]] if "rows" in given else x
    weights = given["weights"][:, None] if "weights" in given else jnp.ones((len(ids), 1))
    if "scores" in given:
        return add(elements * _softmax(given["scores"], ids, count)).astype(x.dtype)

    def pool_in_mode(mode: str) -> Array:
        if mode in _EXTREMES:
            extreme = getattr(jax.ops, f"segment_{mode}")(elements, **by_ids)
            return jnp.where(jnp.isinf(extreme), 0, extreme)
        total, sizes = add(wide(elements) * weights), jnp.maximum(add(weights), 1e-9)
        if mode == "std":
            return jnp.sqrt(add(weights * (elements - (total / sizes)[ids]) ** 2) / sizes + 1e-12)
        return total / sizes if mode == "mean" else total

    return jnp.asarray(sum(map(pool_in_mode, modes.split("+"))), x.dtype)


def segments(
    modes: str, count: Count, order: str = "shuffled", *, given: Names = (), reads: int = 1
) -> Job:
    """Rows by their ids, which are "shuffled", "sorted", or crowded into a few "hubs".

    An input of rank 4 has a batch axis, and ids that are padding. With "rows" among the `given`,
    each row is read `reads` times on average.
    """

    def others(shape: Shape) -> dict[str, Array]:
        is_batch, skew = int(len(shape) == 4), 6 if order == "hubs" else 1
        elements = (*shape[:is_batch], reads * shape[is_batch])
        ids = below(count(shape) + is_batch, elements, 4, skew) - is_batch
        ids = jnp.sort(ids) if order == "sorted" else ids
        return {"segment_ids": ids, **_elements(given, shape, elements)}

    def call(x: Array, **more: Any) -> Any:
        pool = _in_modes(jaxpool.segment_pool, modes)
        return pool(x, num_segments=count(x.shape), indices_are_sorted=order == "sorted", **more)

    def host(x: Any, cotangent: Any, segment_ids: Any, **more: Any) -> Expected:
        members = segment_ids[:, None] == np.arange(count(x.shape))[:, None]
        return on_members(modes, x, cotangent, members, **more)

    def plain(x: Array, segment_ids: Array, **more: Any) -> Array:
        return _scattered(modes, x, segment_ids, count(x.shape), order == "sorted", **more)

    def in_torch(torch: Any, segment_ids: Any, rows: Any = None, weights: Any = None) -> Function:
        # In PyTorch, a weighted sum of gathered rows is a product with a sparse matrix. The matrix
        # is built and sorted here, so that this work is not timed.
        if rows is not None:
            size = (len(rows) // reads,) * 2
            matrix = torch.sparse_coo_tensor(torch.stack([segment_ids, rows]), weights, size)
            return partial(torch.matmul, matrix.coalesce().to_sparse_csr())

        def pool_segments(x: Any) -> Any:
            zeros = x.new_zeros(count(x.shape), x.shape[1])
            x = x if weights is None else x * weights[:, None].to(x.dtype)
            if modes == "sum":
                return zeros.index_add_(0, segment_ids, x)
            reduce = modes if modes == "mean" else f"a{modes}"
            return zeros.index_reduce(0, segment_ids, x, reduce, include_self=False)

        return pool_segments

    def in_pyg(pyg: Any, segment_ids: Any, **more: Any) -> Function:
        def pool_segments(x: Any) -> Any:
            elements, size = x[more["rows"]] if "rows" in more else x, count(x.shape)
            if "scores" in more:
                shares = pyg.softmax(more["scores"], segment_ids, num_nodes=size)
                return pyg.scatter(elements * shares, segment_ids, 0, size)
            elements = elements * more["weights"][:, None] if "weights" in more else elements
            return pyg.scatter(elements, segment_ids, 0, size, modes)

        return pool_segments

    if modes == "std":  # Neither PyTorch nor PyG has a `std` of segments.
        return Job(call, others, host, plain, **_traits(modes, given))
    peers: dict[str, Function] = {"PyG": in_pyg}
    peers |= {} if "scores" in given else {"PyTorch": in_torch}
    return Job(call, others, host, plain, peers, **_traits(modes, given))


def drop_ins(modes: str) -> Job:
    """The functions that replace those of `jax.ops`, on each example's rows in three segments."""

    def call(x: Array) -> Array:
        def of_example(rows: Array) -> Array:
            ids = jax.lax.iota(jnp.int32, rows.shape[0]) % 3
            pools = (getattr(jaxpool, f"segment_{mode}") for mode in modes.split("+"))
            return jnp.asarray(sum(wide(pool(rows, ids, 3)) for pool in pools), x.dtype)

        return jax.vmap(of_example)(x)

    def host(x: Any, cotangent: Any) -> Expected:
        return on_members(modes, x, cotangent, np.arange(x.shape[1]) % 3 == np.arange(3)[:, None])

    return Job(call, host=host, **_traits(modes))


def ragged(modes: str, count: Count, *, given: Names = (), reads: int = 1) -> Job:
    """Packed rows by their offsets. An input of rank 4 has a batch axis, and rows in no group."""

    def others(shape: Shape) -> dict[str, Array]:
        is_batch, groups = len(shape) == 4, count(shape)
        batch, total = shape[:is_batch], reads * shape[is_batch]
        # Each offset is moved at random from an even split, by up to one group's length, so some
        # groups are empty.
        numbers = jax.lax.broadcasted_iota(jnp.float32, (*batch, groups + 1), len(batch))
        shares = (numbers + noise(numbers.shape, 4)) / (groups + 1)
        offsets = (shares * wide(jnp.asarray(total))).astype(jnp.int32)
        offsets = offsets if is_batch else offsets.at[0].set(0).at[-1].set(total)
        return {"offsets": offsets, **_elements(given, shape, (*batch, total))}

    def host(x: Any, cotangent: Any, offsets: Any, **more: Any) -> Expected:
        members = between(offsets[:, :-1], offsets[:, 1:], reads * x.shape[1])
        return on_members(modes, x, cotangent, members, **more)

    def plain(x: Array, offsets: Array, **more: Any) -> Array:
        groups, total = len(offsets) - 1, reads * len(x)
        ids = jnp.repeat(jnp.arange(groups), jnp.diff(offsets), total_repeat_length=total)
        return _scattered(modes, x, ids, groups, True, **more)

    def in_torch(torch: Any, offsets: Any, rows: Any = None) -> Function:
        """Uses `embedding_bag`, which is quicker than `torch.segment_reduce` even for rows in
        order.
        """
        rows = torch.arange(int(offsets[-1]), device=offsets.device) if rows is None else rows
        bag = partial(torch.nn.functional.embedding_bag, mode=modes, include_last_offset=True)
        return lambda x: bag(rows, x, offsets)

    call = _in_modes(jaxpool.ragged_pool, modes)
    if "+" in modes:
        yardsticks = {"mean alone": jaxpool.ragged_pool}
        return Job(call, others, host, plain, yardsticks=yardsticks, **_traits(modes, given))
    return Job(call, others, host, plain, {"PyTorch": in_torch}, **_traits(modes, given))


def _lengths(shape: Shape) -> Array:
    """Returns random lengths for a batch, in which the second sequence is empty."""
    return jnp.where(jnp.arange(shape[0]) == 1, 0, 1 + below(shape[1], shape[:1], 4))


def padded(modes: str, *given: str) -> Job:
    """Sequences along axis 1, with any of "lengths", "mask", "weights" and "scores"."""

    def others(shape: Shape) -> dict[str, Array]:
        lengths = {"lengths": _lengths(shape)} if "lengths" in given else {}
        return lengths | _elements(given, shape, shape[:2])

    def host(x: Any, cotangent: Any, lengths: Any = None, **more: Any) -> Expected:
        ends = np.full((len(x), 1), x.shape[1]) if lengths is None else lengths[:, None]
        return on_members(modes, x, cotangent, between(0 * ends, ends, x.shape[1]), **more)

    def plain(x: Array, **more: Array) -> Array:
        ((kind, shares),) = more.items()
        shares = jnp.arange(x.shape[1]) < shares[:, None] if kind == "lengths" else shares
        if modes == "max":
            peak = jnp.where(shares[..., None], x, -jnp.inf).max(1)
            return jnp.where(jnp.isinf(peak), 0, peak)
        weights = jax.nn.softmax(shares[..., 0]) if kind == "scores" else wide(shares)
        mass = jnp.maximum(weights.sum(1, keepdims=True), 1e-9)
        mean = jnp.einsum("btf,bt->bf", x, weights) / mass
        if modes == "mean+std":
            mean += jnp.sqrt(jnp.einsum("btf,bt->bf", (x - mean[:, None]) ** 2, weights) / mass)
        return mean.astype(x.dtype)

    call = partial(_in_modes(jaxpool.sequence_pool, modes), axis=1)
    return Job(call, others, host, plain, **_traits(modes, given))


def spans(mode: str, count: int) -> Job:
    """Pools spans of each sequence along axis 1. The plain way's mean is a matrix product, in which
    one NaN reaches every span.
    """

    def others(shape: Shape) -> dict[str, Array]:
        edges = below(shape[1] + 1, (2, shape[0], count), 4)
        return {"starts": edges.min(0), "ends": edges.max(0)}

    def host(x: Any, cotangent: Any, starts: Any, ends: Any) -> Expected:
        return on_members(mode, x, cotangent, between(starts, ends, x.shape[1]))

    def plain(x: Array, starts: Array, ends: Array) -> Array:
        inside, sizes = between(starts, ends, x.shape[1]), (ends - starts)[..., None]
        if mode == "max":
            peak = jnp.where(inside[..., None], x[:, None], -jnp.inf).max(2)
            return jnp.where(sizes > 0, peak, 0)
        return (inside.astype(x.dtype) @ x / jnp.maximum(sizes, 1)).astype(x.dtype)

    call = partial(jaxpool.span_pool, mode=mode)
    return Job(call, others, host, plain, **_traits(mode))


def softmax(count: Count) -> Job:
    def formula(x: Any, segment_ids: Any) -> Any:
        together = segment_ids[:, None] == segment_ids[..., None]
        terms = np.exp(x)
        totals = np.where(together[..., None, None], terms[:, None], 0).sum(2)
        return np.where(segment_ids[..., None, None] < 0, 0, terms / totals)

    def in_pyg(pyg: Any, segment_ids: Any) -> Function:
        return lambda x: pyg.softmax(x, segment_ids, num_nodes=count(x.shape))

    return Job(
        lambda x, **more: jaxpool.segment_softmax(x, num_segments=count(x.shape), **more),
        segments("sum", count).others,
        by_differences(formula),
        lambda x, segment_ids: _softmax(x, segment_ids, count(x.shape)).astype(x.dtype),
        {"PyG": in_pyg},
        functions=needed_by("softmax"),
    )


def attention() -> Job:
    def others(shape: Shape) -> dict[str, Array]:
        return {"query": wide(below(16, shape[-1:], 4) - 8) / 4}

    def formula(x: Any, query: Any) -> Any:
        terms = np.exp(x @ query / len(query) ** 0.5)[..., None]
        return (terms * x).sum(-2) / terms.sum(-2)

    host = by_differences(formula, apart=(0, 1))
    return Job(jaxpool.attention_pool, others, host, functions=needed_by("softmax"))


def repacked(x: Array, lengths: Array) -> Array:
    return jaxpool.unpack(*jaxpool.pack(x, lengths=lengths), x.shape[1])[0]


def converted(x: Array, lengths: Array) -> Array:
    """Lengths become ids and offsets, and those become lengths again."""
    count, total = x.shape[0], x.shape[0] * x.shape[1]
    ids = jaxpool.lengths_to_segment_ids(lengths, total)
    lengths = jaxpool.offsets_to_lengths(jaxpool.segment_ids_to_offsets(ids, count))
    ids = jaxpool.offsets_to_segment_ids(jaxpool.lengths_to_offsets(lengths), total)
    mask = jaxpool.lengths_to_mask(jaxpool.segment_ids_to_lengths(ids, count), x.shape[1])
    return jnp.where(mask[..., None, None], x, 0)


def round_trip(call: Function) -> Job:
    """A `call` that gives each sequence back, with zeros for its padding."""

    def formula(x: Any, lengths: Any) -> Any:
        return np.where(between(0 * lengths, lengths, x.shape[1])[..., None, None], x, 0)

    return Job(call, padded("sum", "lengths").others, by_differences(formula))
