"""Fractional max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, checks, division, dtypes, sharding
from jaxpool._core.compiling import Constant, compiled
from jaxpool._core.geometry import Axis, pooled_shape, resized
from jaxpool._core.sizes import is_symbolic, surely_less
from jaxpool._core.types import Ints, Shape, Values, WithIndices
from jaxpool._kernels.windows.plan import Plan
from jaxpool._ops import fractional_windows
from jaxpool._ops.stochastic import check_key
from jaxpool._statistics import pooling
from jaxpool._window import limits
from jaxpool._window.spec import PoolSpec, resolve


def _starts(axis: Axis, out: int, sample: Array) -> Array:
    """Returns the starts of `out` windows along `axis` for a random `sample`, rounded as PyTorch
    rounds them.
    """
    at, spare = axiswise.positions(out, axis.position, sample.ndim), axis.size - axis.window
    gaps = max(out - 1, 1)
    if is_symbolic(spare):
        step = division.exactly(jnp.asarray(spare).astype(sample.dtype), gaps)
    else:
        step = jnp.asarray(np.array(spare, sample.dtype) / np.array(gaps, sample.dtype))
    reached, first = (((n + sample) * step).astype(jnp.int32) for n in (at.astype(step.dtype), 0))
    return jnp.where(at == out - 1, spare, (reached - first).clip(0, spare))


@compiled
def _pool_fractional_windows(
    x: Array,
    key: Array | None,
    samples: Array | None,
    *,
    dense: Plan,
    sizes: tuple[tuple[int, int], ...],
    indices: bool,
) -> Array | WithIndices:
    """Pools windows at random steps. `dense` plans a window at every position, and `sizes` has each
    pooled axis's position and new size, in the order of the samples.
    """
    limits.check(dense, x.dtype, indices)
    shape = resized(x.shape, dict(sizes))

    def pool_planes(x: Array, key: Array | None, samples: Array | None) -> Array | WithIndices:
        if 0 in x.shape:
            return pooling.pool_nothing(shape, x.dtype, Constant(0), indices)
        if samples is None:
            planes = [n for at, n in enumerate(x.shape, -x.ndim) if at not in dense.positions]
            samples = jax.random.uniform(cast(Array, key), (*planes, len(sizes)), jnp.float32)
        samples = lax.stop_gradient(samples).astype(dtypes.working(samples.dtype))
        axes, starts = {axis.position: axis for axis in dense.axes}, {}
        for number, (at, out) in enumerate(sizes):
            sample = jnp.expand_dims(samples[..., number], dense.positions)
            lines = resized(x.shape, dict.fromkeys(dense.positions, 1) | {at: out})
            starts[at] = jnp.broadcast_to(_starts(axes[at], out, sample), lines)
        carried, *in_order = sharding.vary_together(
            x.astype(dtypes.for_kernels(x.dtype)), *(starts[at] for at in dense.positions)
        )
        values = fractional_windows.values(dense, carried, in_order).astype(x.dtype)
        return (values, fractional_windows.indices(dense, carried, in_order)) if indices else values

    return sharding.automatically(pool_planes, x, key, samples, result=sharding.entries(x))


def check_sizes(window_shape: object, output_shape: object, axes: object) -> Shape:
    """Checks the arguments, and returns the new size of each pooled axis."""
    windows = checks.sizes_per_axis("window_shape", window_shape, checks.axes(axes))
    checks.integers("window_shape", windows, len(windows))
    return checks.integers("output_shape", output_shape, len(windows))


def _checked_samples(samples: Values, wanted: Sequence[int]) -> Array:
    given = checks.array("samples", samples)
    if not jnp.issubdtype(given.dtype, jnp.floating):
        raise TypeError(f"`samples` must hold floats from 0 up to 1, got {given.dtype}.")
    if given.shape[-1:] != tuple(wanted[-1:]) or not checks.broadcasts(given.shape, wanted):
        raise ValueError(
            f"`samples` has shape {given.shape}. Give it {tuple(wanted)}: the axes that are not "
            f"pooled, then one number for each that is. Shape {tuple(wanted[-1:])} shares them."
        )
    host = checks.concrete(samples)
    if host is not None and not ((host >= 0) & (host < 1)).all():
        raise ValueError(
            f"`samples` run from {host.min()} to {host.max()}. They must be at least 0 and below 1."
        )
    return checks.broadcastable("samples", given, wanted)


@overload
def fractional_max_pool(
    inputs: Values,
    window_shape: Ints,
    output_shape: Ints,
    *,
    key: Array | None = ...,
    samples: Values | None = ...,
    return_indices: Literal[False] = ...,
    axes: Ints | None = ...,
) -> Array: ...
@overload
def fractional_max_pool(
    inputs: Values,
    window_shape: Ints,
    output_shape: Ints,
    *,
    key: Array | None = ...,
    samples: Values | None = ...,
    return_indices: Literal[True],
    axes: Ints | None = ...,
) -> WithIndices: ...
@overload
def fractional_max_pool(
    inputs: Values,
    window_shape: Ints,
    output_shape: Ints,
    *,
    key: Array | None = ...,
    samples: Values | None = ...,
    return_indices: bool,
    axes: Ints | None = ...,
) -> Array | WithIndices: ...
def fractional_max_pool(
    inputs: Values,
    window_shape: Ints,
    output_shape: Ints,
    *,
    key: Array | None = None,
    samples: Values | None = None,
    return_indices: bool = False,
    axes: Ints | None = None,
) -> Array | WithIndices:
    """The max of windows at random steps, which shrinks by any factor (Graham, 2014).

    With a sample `u` and `a = (n - k) / (m - 1)`, window `o` of `m` starts at
    `floor((o + u) * a) - floor(u * a)`, and the last at `n - k`. Each image, channel and axis has
    its own `u`. Indices, ties and the gradient are those of `max_pool`.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise.
        window_shape: `k` for each pooled axis; an int with `axes`.
        output_shape: `m`, at most `n - k + 1`: an int, or one for each pooled axis.
        key: A random key, from which the samples are drawn.
        samples: In place of `key`: numbers in [0, 1) that broadcast to `[..., channels, rank]`.
            They are in the order of the pooled axes, except that for two the width's comes
            first, as in PyTorch's `_random_samples`. Windows stay inside the input whatever a
            traced sample is.

    Returns:
        `[..., *output_shape, channels]`, and with `return_indices` the indices too.

    Examples:
        >>> x = jnp.array([1, 5, 2, 3, 9, 4])
        >>> fractional_max_pool(x, 2, 4, samples=[0.5], axes=0).tolist()
        [5, 3, 9, 9]
        >>> fractional_max_pool(jnp.ones((8, 9, 9, 3)), (2, 2), 6, key=jax.random.key(0)).shape
        (8, 6, 6, 3)
    """
    x = checks.array("inputs", inputs)
    dtypes.require_real("inputs", x.dtype, "max pooling")
    outs = check_sizes(window_shape, output_shape, axes)
    dense, rank = resolve(PoolSpec("max", window_shape, axes=axes), x.shape), len(outs)
    sizes = dict(zip(checks.positions(checks.axes(axes), rank, x.shape), outs, strict=True))
    most = pooled_shape(x.shape, dense.axes)
    for at, out in sizes.items():
        if surely_less(most[at], out):
            raise ValueError(
                f"`output_shape` is {out} on axis {at}, whose {x.shape[at]} elements hold only "
                f"{most[at]} different windows. Use a smaller `output_shape` or `window_shape`."
            )
    if (key is None) == (samples is None):
        raise ValueError("Pass either `key`, such as `jax.random.key(0)`, or `samples`.")
    if key is not None:
        check_key(key)
    wanted = [*(n for at, n in enumerate(x.shape, -x.ndim) if at not in sizes), rank]
    return _pool_fractional_windows(
        x,
        key,
        None if samples is None else _checked_samples(samples, wanted),
        dense=dense,
        sizes=tuple(sizes.items())[:: -1 if rank == 2 else 1],
        indices=checks.flag("return_indices", return_indices),
    )
