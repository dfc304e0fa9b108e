"""Pooling into a given number of bins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, overload

from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, geometry
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import (
    Implementation,
    IntArray,
    Ints,
    OutputSizes,
    Shape,
    Values,
    WithIndices,
)
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import table
from jaxpool._statistics.mode import Over
from jaxpool._window import execute


def plan_bins(
    mode: str,
    shape: Shape,
    sizes: Mapping[int, int],
    implementation: Implementation,
    make_axis: Callable[[int, int, int], geometry.Axis] = geometry.adaptive_axis,
) -> Plan:
    if any(shape[at] == 0 for at in sizes):
        raise ValueError(
            f"`inputs` of shape {shape} has an empty pooled axis, which has no bins. Check `axes`."
        )
    for at, size in sizes.items():
        if is_symbolic(size, shape[at]) and size != shape[at]:
            checks.integer("output_shape", size, 1, geometry.MAX_COMPUTED_BINS)
    axes = tuple(make_axis(at, shape[at], size) for at, size in sizes.items())
    how = checks.implementation(implementation)
    return Plan(table.named(mode, Over.BINS), axes, implementation=how)


def _plan(
    mode: str, shape: Shape, output_shape: object, axes: object, implementation: Implementation
) -> Plan:
    sizes = checks.output_sizes("output_shape", output_shape, axes, shape)
    checks.growth("output_shape", shape, geometry.resized(shape, sizes))
    return plan_bins(mode, shape, sizes, implementation)


def adaptive_avg_pool(
    inputs: Values,
    output_shape: OutputSizes,
    *,
    axes: Ints | None = None,
    implementation: Implementation = None,
    mask: Values | None = None,
    lengths: IntArray | None = None,
    empty: ArrayLike | None = None,
) -> Array:
    """The mean of PyTorch's bins: `y[o] = mean(x[floor(o * n / m) : ceil((o + 1) * n / m)])`.

    Bins may overlap, and `m` may exceed `n`. Each element's gradient is the sum, over its bins, of
    the cotangent over the bin's size.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise.
        output_shape: `m` for each pooled axis, or None to keep its size; an int with `axes`.
        mask, empty: As for `max_pool`.
        lengths: With one pooled axis, each sequence's `n`, along the leading axes.

    Returns:
        `[..., *output_shape, channels]`.

    Examples:
        >>> adaptive_avg_pool(jnp.arange(1.0, 6.0), 3, axes=0).tolist()
        [1.5, 3.0, 4.5]
    """
    x = checks.array("inputs", inputs)
    plan = _plan("mean", x.shape, output_shape, axes, implementation)
    return execute.pool_by_plan(plan, x, mask, empty, lengths=lengths)


@overload
def adaptive_max_pool(
    inputs: Values,
    output_shape: OutputSizes,
    *,
    axes: Ints | None = ...,
    return_indices: Literal[False] = ...,
    implementation: Implementation = ...,
    mask: Values | None = ...,
    lengths: IntArray | None = ...,
    empty: ArrayLike | None = ...,
) -> Array: ...
@overload
def adaptive_max_pool(
    inputs: Values,
    output_shape: OutputSizes,
    *,
    axes: Ints | None = ...,
    return_indices: Literal[True],
    implementation: Implementation = ...,
    mask: Values | None = ...,
    lengths: IntArray | None = ...,
    empty: ArrayLike | None = ...,
) -> WithIndices: ...
@overload
def adaptive_max_pool(
    inputs: Values,
    output_shape: OutputSizes,
    *,
    axes: Ints | None = ...,
    return_indices: bool,
    implementation: Implementation = ...,
    mask: Values | None = ...,
    lengths: IntArray | None = ...,
    empty: ArrayLike | None = ...,
) -> Array | WithIndices: ...
def adaptive_max_pool(
    inputs: Values,
    output_shape: OutputSizes,
    *,
    axes: Ints | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
    mask: Values | None = None,
    lengths: IntArray | None = None,
    empty: ArrayLike | None = None,
) -> Array | WithIndices:
    """The max of PyTorch's bins: `y[o] = max(x[floor(o * n / m) : ceil((o + 1) * n / m)])`.

    Arguments and shapes are those of `adaptive_avg_pool`. Indices, ties and the gradient, which
    goes to each bin's winner, are those of `max_pool`.

    Examples:
        >>> adaptive_max_pool(jnp.array([1, 5, 2, 3, 4]), 3, axes=0).tolist()
        [5, 5, 4]
    """
    x = checks.array("inputs", inputs)
    plan = _plan("max", x.shape, output_shape, axes, implementation)
    return execute.pool_by_plan(plan, x, mask, empty, return_indices, lengths=lengths)
