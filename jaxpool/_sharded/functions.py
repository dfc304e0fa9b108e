"""The sharded functions: pad, run on blocks under `shard_map`, and unpad."""

import functools
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.checks import Implementation, Ints
from jaxpool._core.geometry import pooled_shape, resized
from jaxpool._ops import global_pool as whole
from jaxpool._ops import unpool
from jaxpool._ops.arguments import whole_axes
from jaxpool._sharded import blocks, exchange, plan
from jaxpool._sharded.global_blocks import SpreadAxes
from jaxpool._sharded.padded import PaddedArray, locate, on_blocks, padded_data
from jaxpool._sharded.split import Split
from jaxpool._window.execute import Reduction
from jaxpool._window.spec import PoolSpec, require_spec, resolve

Sharded = ArrayLike | PaddedArray


def _array(name: str, value: Any) -> Any:
    return value if isinstance(value, PaddedArray) else checks.array(name, value)


def _mask(value: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(value, PaddedArray):
        return checks.mask(value, shape)
    if len(value.shape) != len(shape) or any(
        own not in (1, size) for own, size in zip(value.shape, shape, strict=True)
    ):
        raise ValueError(f"`mask` of shape {value.shape} needs each axis of {shape}, or size 1.")
    return jax.tree.map(lambda data: data.astype(bool), value)


def _run(function: Any, mesh: Any, source: Split, result: Split, x: Any, mask: Any) -> Any:
    of_mask: Any = None if mask is None else source.of_mask(mask.shape)
    mask = None if mask is None else padded_data(mask, of_mask)
    return on_blocks(function, mesh, (source, of_mask), result, padded_data(x, source), mask)


def _finish(data: Any, how: Split, mesh: Any, padded: bool) -> Any:
    def wrap(array: Array) -> Any:
        result = PaddedArray(array, how, mesh)
        return result if padded else result.unpad()

    return jax.tree.map(wrap, data)


def _stays_padded(padded: Any, x: Any) -> bool:
    return isinstance(x, PaddedArray) if padded is None else checks.flag("padded", padded)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _pool(
    x: Any, mask: Any, spec: PoolSpec, mesh: Any, source: Split, indices: bool, padded: bool
) -> Any:
    reduction = resolve(spec, source.shape)
    result = plan.result_split(reduction, source)
    pool = functools.partial(blocks.pool, reduction, source, empty=spec.empty, indices=indices)
    return _finish(_run(pool, mesh, source, result, x, mask), result, mesh, padded)


def sharded_pool(
    inputs: Sharded,
    spec: PoolSpec,
    *,
    mesh: Any = None,
    partition: Any = None,
    mask: Sharded | None = None,
    return_indices: bool = False,
    padded: bool | None = None,
) -> Any:
    """`spec(inputs)` for an array split across devices, with only the halos travelling.

    Any of the batch, channel and pooled axes may be split. Values, indices and gradients equal
    one device's; indices are positions in the whole array. `halo_plan` says what is sent. A window
    that covers all of its axes takes one all-reduce instead, and its result is replicated.

    Args:
        inputs: An array or a `PaddedArray`. Its sizes need not divide by the mesh.
        mesh: Default: the mesh of `inputs`, or else the one set with `jax.set_mesh`.
        partition: A `PartitionSpec`. Default: that of `inputs`. Under `jit` or `grad`, an array on
            an automatic mesh does not know its own.
        mask: Broadcasts against `inputs`; it may be a `PaddedArray`.
        padded: Return a `PaddedArray`, which stays split at any size. Default: if `inputs` is one.
            An ordinary array is gathered along axes that do not divide.

    >>> mesh = jax.make_mesh((4,), ("x",))
    >>> spec = PoolSpec("max", 3, 2, axes=0)
    >>> sharded_pool(jnp.arange(11), spec, mesh=mesh, partition=jax.P("x")).tolist()
    [2, 4, 6, 8, 10]
    """
    x = _array("inputs", inputs)
    mesh, source = locate(x, mesh, partition)
    indices, mask = checks.flag("return_indices", return_indices), _mask(mask, x.shape)
    return _pool(x, mask, require_spec(spec), mesh, source, indices, _stays_padded(padded, x))


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6, 7, 8))
def _global(
    x: Any, mask: Any, empty: Any,
    mode: str, positions: tuple[int, ...], keepdims: bool, how: Any, mesh: Any, source: Split,
) -> Array:  # fmt: skip
    result = source.resized(resized(source.shape, dict.fromkeys(positions, 1))).replicated(
        positions
    )

    def pool(block: Array, mask: Array | None) -> Array:
        pooled = whole.pool(mode, SpreadAxes(block, source, positions, mask, how), block, empty)
        return exchange.cleared(pooled, result)

    values = _finish(_run(pool, mesh, source, result, x, mask), result, mesh, False)
    return values if keepdims else values.squeeze(positions)


def sharded_global_pool(
    inputs: Sharded,
    mode: str = "mean",
    *,
    mesh: Any = None,
    partition: Any = None,
    axes: Ints | None = None,
    mask: Sharded | None = None,
    keepdims: bool = False,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Array:
    """`global_pool` for an array split across devices: `y[n, c] = pool(x[n, ..., c])`.

    Each block pools itself, and one `psum` or `pmax` merges the results; "logsumexp" and "std"
    take two. Modes, shapes and gradients are those of `global_pool`, and `mesh` and `partition`
    those of `sharded_pool`. The result is an ordinary array.

    >>> x = jaxpool.distribute(jnp.arange(5.0), jax.make_mesh((4,), ("x",)), jax.P("x"))
    >>> sharded_global_pool(x, axes=0).item()
    2.0
    """
    x = _array("inputs", inputs)
    mode, empty = whole.check(mode, x.dtype, empty)
    return _global(
        x, _mask(mask, x.shape), empty, mode, whole_axes(axes, x.shape),
        checks.flag("keepdims", keepdims), checks.implementation(implementation),
        *locate(x, mesh, partition),
    )  # fmt: skip


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _unpool(
    values: Any, indices: Any, reduction: Reduction, mesh: Any, target: Split, padded: bool
) -> Any:
    source = target.resized(values.shape)
    arrays = (padded_data(array, source) for array in (values, indices))
    function = functools.partial(blocks.unpool, reduction, target)
    return _finish(on_blocks(function, mesh, [source] * 2, target, *arrays), target, mesh, padded)


def sharded_max_unpool(
    values: Sharded,
    indices: Sharded,
    output_shape: Ints,
    spec: PoolSpec,
    *,
    mesh: Any = None,
    partition: Any = None,
    padded: bool | None = None,
) -> Any:
    """`max_unpool` for arrays split across devices: `y[indices[o]] = values[o]`.

    Shapes and gradients are those of `max_unpool`, and the keywords those of `sharded_pool`.

    Args:
        spec: The pooling that gave `indices`. Its windows say which values each device needs, so
            an index outside its own window may write nothing.

    >>> x = jaxpool.distribute(jnp.array([1, 5, 2, 3, 9]), jax.make_mesh((2,), ("x",)), jax.P("x"))
    >>> spec = PoolSpec("max", 2, 2, axes=0, ceil_mode=True)
    >>> pooled, indices = sharded_pool(x, spec, return_indices=True)
    >>> sharded_max_unpool(pooled, indices, 5, spec).unpad().tolist()
    [0, 5, 0, 3, 9]
    """
    x = _array("values", values)
    found = _array("indices", indices)
    found = jax.tree.map(functools.partial(checks.integer_array, "indices"), found)
    sizes = unpool.check(x.shape, found.shape, output_shape, require_spec(spec).axes)
    shape = resized(x.shape, sizes)
    reduction = resolve(spec, shape)
    if len(sizes) != len(reduction.axes) or pooled_shape(shape, reduction.axes) != x.shape:
        raise ValueError(
            f"`spec` pools `output_shape` {output_shape} into {spec.output_shape(shape)}, but "
            f"`values` has shape {x.shape}. Pass the spec and the sizes that gave `indices`."
        )
    mesh, source = locate(x, mesh, partition)
    return _unpool(x, found, reduction, mesh, source.resized(shape), _stays_padded(padded, x))
