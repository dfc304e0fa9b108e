"""The public functions that pool and unpool an array that is split across devices.

`shard_map` takes only sizes that divide by the mesh. So each function pads the ends of the split
axes, runs `blocks.py` on every device's block, and removes the padding from the result.
"""

from __future__ import annotations

import functools
from typing import Literal, TypeAlias, TypedDict, Unpack, overload

import jax
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.geometry import pooled_shape, resized
from jaxpool._core.settings import Settings
from jaxpool._core.types import (
    AnyMesh,
    Implementation,
    Ints,
    Partition,
    Results,
    Values,
    WithIndices,
)
from jaxpool._kernels.windows.plan import Plan
from jaxpool._ops import unpool
from jaxpool._ops.global_pool import Keywords, plan_whole_axes
from jaxpool._sharded import arguments, blocks
from jaxpool._sharded.arguments import Either, Sharded
from jaxpool._sharded.distribute import locate
from jaxpool._sharded.mapping import on_blocks
from jaxpool._sharded.padded import PaddedArray, padded_data
from jaxpool._sharded.plan import result_split
from jaxpool._sharded.split import Split
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes
from jaxpool._window.spec import PoolSpec, require_spec, resolve

Pooled: TypeAlias = Either | WithIndices | tuple[PaddedArray, PaddedArray]


@compiled
def _pool_across_devices(
    x: Either,
    mask: Either | None,
    weights: Either | None,
    empty: Scalar | None,
    *,
    plan: Plan,
    mesh: AnyMesh,
    source: Split,
    indices: bool = False,
    padded: bool = False,
) -> Pooled:
    result = result_split(plan, source)
    splits: list[Split | None] = [source]
    arrays: list[Array | None] = [padded_data(x, source)]
    for other in (mask, weights):
        how = None if other is None else source.of_mask(other.shape)
        splits.append(how)
        arrays.append(None if other is None or how is None else padded_data(other, how))
    pool = functools.partial(
        blocks.pool_one_block, empty=empty, plan=plan, source=source, indices=indices
    )
    pooled = on_blocks(pool, mesh, splits, result, *arrays)
    return jax.tree.map(lambda data: arguments.finish(data, result, mesh, padded), pooled)


class _Placing(TypedDict, total=False):
    """The keyword arguments that do not change the type of a result, for the overloads."""

    mesh: AnyMesh | None
    partition: Partition | None
    mask: Sharded | None
    weights: Sharded | None


@overload
def sharded_pool(
    inputs: PaddedArray,
    spec: PoolSpec,
    *,
    return_indices: Literal[False] = ...,
    padded: Literal[True] | None = ...,
    **more: Unpack[_Placing],
) -> PaddedArray: ...
@overload
def sharded_pool(
    inputs: PaddedArray,
    spec: PoolSpec,
    *,
    return_indices: Literal[True],
    padded: Literal[True] | None = ...,
    **more: Unpack[_Placing],
) -> tuple[PaddedArray, PaddedArray]: ...
@overload
def sharded_pool(
    inputs: Values,
    spec: PoolSpec,
    *,
    return_indices: Literal[False] = ...,
    padded: Literal[False] | None = ...,
    **more: Unpack[_Placing],
) -> Array: ...
@overload
def sharded_pool(
    inputs: Values,
    spec: PoolSpec,
    *,
    return_indices: Literal[True],
    padded: Literal[False] | None = ...,
    **more: Unpack[_Placing],
) -> WithIndices: ...
@overload
def sharded_pool(
    inputs: Sharded,
    spec: PoolSpec,
    *,
    return_indices: Literal[False] = ...,
    padded: Literal[True],
    **more: Unpack[_Placing],
) -> PaddedArray: ...
@overload
def sharded_pool(
    inputs: Sharded,
    spec: PoolSpec,
    *,
    return_indices: bool = ...,
    padded: bool | None = ...,
    **more: Unpack[_Placing],
) -> Pooled: ...
def sharded_pool(
    inputs: Sharded,
    spec: PoolSpec,
    *,
    mesh: AnyMesh | None = None,
    partition: Partition | None = None,
    mask: Sharded | None = None,
    weights: Sharded | None = None,
    return_indices: bool = False,
    padded: bool | None = None,
) -> Pooled:
    """`spec(inputs)` for an array split across devices, with only the halos travelling.

    Any of the batch, channel and pooled axes may be split. Values, indices and gradients equal
    one device's; indices are positions in the full array. `halo_plan` says what is sent. A window
    that covers all of its axes takes one all-reduce instead, and its result is replicated.

    Args:
        inputs: An array or a `PaddedArray`. Its sizes need not divide by the mesh.
        mesh: Default: the mesh of `inputs`, or else the one set with `jax.set_mesh`.
        partition: A `PartitionSpec`. Default: that of `inputs`. Under `jit` or `grad`, an array on
            an automatic mesh does not know its own.
        mask, weights: As for `window_pool`; each may be a `PaddedArray`.
        padded: Return a `PaddedArray`, which stays split at any size. Default: if `inputs` is one.
            An ordinary array is gathered along axes that do not divide.

    Examples:
        >>> mesh = jax.make_mesh((4,), ("x",))
        >>> spec = PoolSpec("max", 3, 2, axes=0)
        >>> sharded_pool(jnp.arange(11), spec, mesh=mesh, partition=jax.P("x")).tolist()
        [2, 4, 6, 8, 10]
    """
    x = arguments.array("inputs", inputs)
    mesh, source = locate(x, mesh, partition)
    plan = resolve(require_spec(spec), x.shape, mask is not None)
    empty = checks.empty(spec.empty)
    counted = arguments.mask(mask, x.shape, plan), arguments.weights(weights, x.shape, plan)
    return _pool_across_devices(
        x,
        *counted,
        empty,
        plan=plan,
        mesh=mesh,
        source=source,
        indices=checks.flag("return_indices", return_indices),
        padded=arguments.stays_padded(padded, x),
    )


class _Keywords(Keywords, _Placing):
    pass


@overload
def sharded_global_pool(
    inputs: Sharded,
    mode: str = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[_Keywords],
) -> Array: ...
@overload
def sharded_global_pool(
    inputs: Sharded,
    mode: str | Modes = ...,
    *,
    return_indices: bool = ...,
    **more: Unpack[_Keywords],
) -> Results: ...
def sharded_global_pool(
    inputs: Sharded,
    mode: str | Modes = "mean",
    *,
    mesh: AnyMesh | None = None,
    partition: Partition | None = None,
    axes: Ints | None = None,
    mask: Sharded | None = None,
    weights: Sharded | None = None,
    keepdims: bool = False,
    empty: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    implementation: Implementation = None,
    return_indices: bool = False,
    p: float = 2,
    ddof: float = 0,
    eps: float = 0,
    min_count: int = 1,
    q: float | None = None,
) -> Results:
    """`global_pool` for an array split across devices: `y[n, c] = pool(x[n, ..., c])`.

    Each block pools itself, and one `psum` or `pmax` merges the results; other statistics
    take a few, and a median one for each bit. Modes, shapes and gradients are those of
    `global_pool`, and `mesh` and `partition` those of `sharded_pool`. Results are ordinary arrays.

    Examples:
        >>> x = jaxpool.distribute(jnp.arange(5.0), jax.make_mesh((4,), ("x",)), jax.P("x"))
        >>> sharded_global_pool(x, axes=0).item()
        2.0
    """
    x = arguments.array("inputs", inputs)
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.AXES, mode, return_indices, dtype, implementation, settings)
    plans, (mesh, source) = plan_whole_axes(chosen, x.shape, axes), locate(x, mesh, partition)
    counted = arguments.mask(mask, x.shape, plans[0]), arguments.weights(weights, x.shape, plans[0])
    pool = functools.partial(_pool_across_devices, mesh=mesh, source=source, indices=chosen.indices)
    pooled = [pool(x, *counted, checks.empty(empty), plan=plan) for plan in plans]
    squeezed = () if checks.flag("keepdims", keepdims) else plans[0].positions
    return chosen.packed(jax.tree.map(lambda result: lax.squeeze(result, squeezed), pooled))


@compiled
def _unpool(
    values: Either, indices: Either, *, plan: Plan, mesh: AnyMesh, target: Split, padded: bool
) -> Either:
    source = target.resized(values.shape)
    arrays = (padded_data(array, source) for array in (values, indices))
    function = functools.partial(blocks.unpool, plan, target)
    return arguments.finish(
        on_blocks(function, mesh, [source] * 2, target, *arrays), target, mesh, padded
    )


@overload
def sharded_max_unpool(
    values: PaddedArray,
    indices: Sharded,
    output_shape: Ints,
    spec: PoolSpec,
    *,
    mesh: AnyMesh | None = ...,
    partition: Partition | None = ...,
    padded: Literal[True] | None = ...,
) -> PaddedArray: ...
@overload
def sharded_max_unpool(
    values: Values,
    indices: Sharded,
    output_shape: Ints,
    spec: PoolSpec,
    *,
    mesh: AnyMesh | None = ...,
    partition: Partition | None = ...,
    padded: Literal[False] | None = ...,
) -> Array: ...
@overload
def sharded_max_unpool(
    values: Sharded,
    indices: Sharded,
    output_shape: Ints,
    spec: PoolSpec,
    *,
    mesh: AnyMesh | None = ...,
    partition: Partition | None = ...,
    padded: bool | None = ...,
) -> Either: ...
def sharded_max_unpool(
    values: Sharded,
    indices: Sharded,
    output_shape: Ints,
    spec: PoolSpec,
    *,
    mesh: AnyMesh | None = None,
    partition: Partition | None = None,
    padded: bool | None = None,
) -> Either:
    """`max_unpool` for arrays split across devices: `y[indices[o]] = values[o]`.

    Shapes and gradients are those of `max_unpool`, and the keywords those of `sharded_pool`.

    Args:
        spec: The pooling that gave `indices`. Its windows say which values each device needs, so
            an index outside its own window may write nothing.

    Examples:
        >>> mesh = jax.make_mesh((2,), ("x",))
        >>> x = jaxpool.distribute(jnp.array([1, 5, 2, 3, 9]), mesh, jax.P("x"))
        >>> spec = PoolSpec("max", 2, 2, axes=0, ceil_mode=True)
        >>> pooled, indices = sharded_pool(x, spec, return_indices=True)
        >>> sharded_max_unpool(pooled, indices, 5, spec).unpad().tolist()
        [0, 5, 0, 3, 9]
    """
    x = arguments.array("values", values)
    found = arguments.array("indices", indices)
    found = jax.tree.map(functools.partial(checks.integer_array, "indices"), found)
    sizes = unpool.check(x.shape, found.shape, output_shape, require_spec(spec).axes)
    shape = resized(x.shape, sizes)
    plan = resolve(spec, shape)
    if len(sizes) != len(plan.axes) or pooled_shape(shape, plan.axes) != x.shape:
        raise ValueError(
            f"`spec` pools `output_shape` {output_shape} into {spec.output_shape(shape)}, but "
            f"`values` has shape {x.shape}. Pass the spec and the sizes that gave `indices`."
        )
    mesh, source = locate(x, mesh, partition)
    return _unpool(
        x,
        found,
        plan=plan,
        mesh=mesh,
        target=source.resized(shape),
        padded=arguments.stays_padded(padded, x),
    )
