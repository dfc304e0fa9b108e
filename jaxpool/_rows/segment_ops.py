"""`segment_sum` and its kin, with the arguments of `jax.ops`, so that one import swaps them in.

They differ from `segment_pool` as `jax.ops` does: the result keeps the dtype of the data, an empty
segment holds the identity of the operation, and ids out of range are dropped in eager calls too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._core import checks, dtypes, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import IntArray, Values
from jaxpool._rows import arguments
from jaxpool._rows.functions import segment_pool
from jaxpool._statistics.product import unless_differentiated

ScatterMode: TypeAlias = str | lax.GatherScatterMode | None
OutSharding: TypeAlias = NamedSharding | PartitionSpec | None

_OF_JAX: dict[str, Callable[..., Array]] = {
    "sum": jax.ops.segment_sum,
    "prod": jax.ops.segment_prod,
    "max": jax.ops.segment_max,
    "min": jax.ops.segment_min,
}
_EMPTY = {"max": -math.inf, "min": math.inf}


def _clips(mode: ScatterMode) -> bool:
    if mode is None or isinstance(mode, lax.GatherScatterMode):
        return mode is lax.GatherScatterMode.CLIP
    try:
        return checks.choice("mode", mode, ("drop", "fill", "clip", "promise_in_bounds")) == "clip"
    except ValueError as error:
        advice = "Here it says what ids out of range do. For another statistic, use `segment_pool`."
        raise ValueError(f"{error} {advice}") from None


@compiled
def _pool_segments(
    x: Array, ids: Array, *, name: str, count: int, are_sorted: bool, are_unique: bool, clips: bool
) -> Array:
    # As in `jax.ops`, the data is broadcast against ids of any rank.
    if x.shape[:1] != ids.shape:
        x = jnp.broadcast_to(x, ids.shape + x.shape[1:]).reshape(ids.size, *x.shape[1:])
    ids = ids.ravel().clip(0, count - 1) if clips else ids.ravel()

    def ours() -> Array:
        empty = _EMPTY.get(name)
        return segment_pool(x, ids, count, name, indices_are_sorted=are_sorted, empty=empty)

    def theirs(x: Array) -> Array:
        def scatter(x: Array, ids: Array) -> Array:
            return _OF_JAX[name](x, ids, count, are_sorted, are_unique)

        return sharding.automatically(scatter, x, ids, result=(None, *sharding.entries(x)[1:]))

    if name == "mean":
        return ours()
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    # `jax.ops` itself is used where jaxpool would add nothing. Integers are added exactly and have
    # no derivative. With unique ids a segment has at most one element, so there is no sum to round
    # and no tie to settle.
    if are_unique or not (is_float or (name == "sum" and jnp.iscomplexobj(x))):
        return theirs(x)
    if name != "prod":
        return ours()
    # `segment_pool` sorts the rows to keep a running product in range, which costs several
    # scatters. So it runs only for a derivative, which JAX's own product lacks.
    wide = lax.stop_gradient(x).astype(dtypes.working(x.dtype))
    plain = theirs(wide).astype(x.dtype)
    return unless_differentiated(plain, ours())


def _as_in_jax(
    name: str,
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None,
    indices_are_sorted: bool,
    unique_indices: bool,
    bucket_size: int | None,
    mode: ScatterMode,
    out_sharding: OutSharding,
) -> Array:
    x, ids = checks.array("data", data), checks.integer_array("segment_ids", segment_ids)
    if not checks.broadcasts(x.shape, ids.shape + x.shape[1:]):
        raise ValueError(
            f"`segment_ids` has shape {ids.shape}, which does not fit `data` of shape {x.shape}. "
            "Give one id for each row of `data`."
        )
    if bucket_size is not None:
        checks.integer("bucket_size", bucket_size, 1, checks.MAX_INDEX)
    pooled = _pool_segments(
        x,
        ids,
        name=name,
        count=arguments.segment_count(num_segments, segment_ids),
        are_sorted=checks.flag("indices_are_sorted", indices_are_sorted),
        are_unique=checks.flag("unique_indices", unique_indices),
        clips=_clips(mode),
    )
    return pooled if out_sharding is None else jax.sharding.reshard(pooled, out_sharding)


def segment_sum(
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: ScatterMode = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`jax.ops.segment_sum`, with sums that keep their digits however long they are.

    `y[i] = sum(data[segment_ids == i])`. For masks, weights, gathered rows, batches and other
    statistics, use `segment_pool`.

    Args:
        data: `[rows, *features]`.
        segment_ids: `[rows]`, in any order. Ids out of range are dropped.
        num_segments: A static int. Default: one more than the largest id, which must be concrete.
        indices_are_sorted: Promises that the ids never fall.
        unique_indices: Promises that no id occurs twice.
        bucket_size: It has no effect, since long sums are always added in parts.
        mode: "clip" moves ids out of range to the nearest segment, in place of dropping them.
        out_sharding: How the result is split over an explicit mesh.

    Returns:
        `[num_segments, *features]`, in the dtype of `data`. An empty segment gives 0.

    Examples:
        >>> segment_sum(jnp.array([1.0, 2.0, 4.0, 8.0]), [0, 2, 2, 9], 3).tolist()
        [1.0, 0.0, 6.0]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _as_in_jax("sum", data, segment_ids, num_segments, *hints, mode, out_sharding)


def segment_mean(
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: ScatterMode = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The mean of each segment, with the arguments of `segment_sum`.

    An empty segment gives 0, and integers give floats, as with jraph's function of this name.

    Examples:
        >>> segment_mean(jnp.array([1.0, 2.0, 4.0, 8.0]), [0, 2, 2, 9], 3).tolist()
        [1.0, 0.0, 3.0]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _as_in_jax("mean", data, segment_ids, num_segments, *hints, mode, out_sharding)


def segment_max(
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: ScatterMode = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`jax.ops.segment_max`, with the arguments of `segment_sum`.

    An empty segment gives the least value of the dtype. The first of equal maxima takes the whole
    gradient, which `jax.ops` shares among them.

    Examples:
        >>> segment_max(jnp.array([1.0, 2.0, 4.0, 8.0]), [0, 2, 2, 9], 3).tolist()
        [1.0, -inf, 4.0]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _as_in_jax("max", data, segment_ids, num_segments, *hints, mode, out_sharding)


def segment_min(
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: ScatterMode = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`jax.ops.segment_min`, with the arguments of `segment_sum`.

    An empty segment gives the greatest value of the dtype. The first of equal minima takes the
    whole gradient, which `jax.ops` shares among them.

    Examples:
        >>> segment_min(jnp.array([1.0, 2.0, 4.0, 8.0]), [0, 2, 2, 9], 3).tolist()
        [1.0, inf, 2.0]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _as_in_jax("min", data, segment_ids, num_segments, *hints, mode, out_sharding)


def segment_prod(
    data: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: ScatterMode = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`jax.ops.segment_prod`, with the arguments of `segment_sum`, and with a derivative.

    An empty segment gives 1. As in `jax.ops`, a running product can overflow on its way to a result
    that fits. The slower "prod" of `segment_pool` cannot.

    Examples:
        >>> segment_prod(jnp.array([1.0, 2.0, 4.0, 8.0]), [0, 2, 2, 9], 3).tolist()
        [1.0, 1.0, 8.0]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _as_in_jax("prod", data, segment_ids, num_segments, *hints, mode, out_sharding)
