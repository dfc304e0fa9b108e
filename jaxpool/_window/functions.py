"""The window functions. Their positional arguments and defaults are Flax's."""

from __future__ import annotations

import functools
from typing import Any, Literal, TypedDict, Unpack, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import (
    Boundaries,
    CeilMode,
    CountPadding,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Shape,
    Values,
    WithIndices,
)
from jaxpool._kernels.windows.plan import Plan
from jaxpool._window import arguments, execute
from jaxpool._window.spec import PoolSpec, resolve


@functools.lru_cache(maxsize=4096, typed=True)
def _checked_plan(shape: Shape, *given: Any, **options: Any) -> Plan:
    return resolve(PoolSpec(*given, **options), shape)


def _is_key(value: object, nested: bool = False) -> bool:
    """Whether `value` is safe as a key of the cache. Inside a tuple the cache cannot tell 1.0 or
    True from 1, so only tuples of ints are.
    """
    if type(value) is tuple:
        return all(type(entry) is int or _is_key(entry, True) for entry in value)
    return not nested and type(value) in (int, str, bool, float, type(None))


def cached_plan(shape: Shape, *given: object, **options: object) -> Plan:
    """Checks the arguments and returns their plan. Arguments that passed before come from a cache,
    which keeps an eager call cheap.
    """
    cached = all(map(_is_key, given)) and all(map(_is_key, options.values()))
    return (_checked_plan if cached else _checked_plan.__wrapped__)(shape, *given, **options)


class Windowing(TypedDict, total=False):
    """The keyword arguments that all window functions have, for their overloads."""

    dilation: Ints
    ceil_mode: CeilMode
    axes: Ints | None
    mask: Values | None
    empty: ArrayLike | None
    implementation: Implementation
    boundary: Boundaries
    lengths: IntArray | None
    dtype: DTypeLike | None


@overload
def max_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[Windowing],
) -> Array: ...
@overload
def max_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[True],
    **more: Unpack[Windowing],
) -> WithIndices: ...
@overload
def max_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: bool,
    **more: Unpack[Windowing],
) -> Array | WithIndices: ...
def max_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: bool = False,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
    boundary: Boundaries = None,
    lengths: IntArray | None = None,
    dtype: DTypeLike | None = None,
) -> Array | WithIndices:
    """The largest element of each window: `y[o] = max_j x[o * stride - low + j * dilation]`.

    The first of equal elements wins, and NaN beats any number. The winner takes the whole
    gradient, and is all that the backward pass saves.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise. Any real dtype.
        window_shape: One size per pooled axis; an int with `axes`; None for the whole extent.
        strides: An int, or one per axis. None means 1, as in Flax.
        padding: "VALID", "SAME", "SAME_UPPER" or "SAME_LOWER"; an int; or per axis an int or a
            `(low, high)` pair. Negative amounts crop. "CIRCULAR", "REFLECT" and "CAUSAL" are those
            of Flax's `Conv`.
        return_indices: Also return each winner's flat position over the pooled axes, or -1.
        dilation: The distance between taps: an int, or one per axis.
        ceil_mode: Round the number of windows up. True drops a last window that starts past the
            input, as PyTorch does; "keep" keeps it.
        axes: The pooled axes. `(-2, -1)` is channels-first.
        mask: Booleans or integers; elements where it is false are absent. It has the shape of
            `inputs` up to the last pooled axis, or the pooled axes alone, or every axis with size
            1 where it is shared.
        empty: The result of a window with no element. Default: -inf, or the dtype's least value.
        implementation: "native", "xla" or "reference"; None chooses for the platform.
        boundary: What the padding holds: None for nothing, or "wrap", "reflect", "symmetric" or
            "edge" as in `numpy.pad`; or one per axis. An index names the element that was copied.
        lengths: With one pooled axis, the length of each sequence along the leading axes. Each is
            pooled as if it were alone, and has `empty` after its `PoolSpec.output_lengths`.
        dtype: The result's, if not the input's. With float32, integers can have `empty=nan`.

    Returns:
        `[..., *pooled, channels]`; with `return_indices`, also int32 indices.

    Examples:
        >>> x = jnp.array([1.0, 3.0, 2.0, 4.0, 0.0])[:, None]
        >>> values, indices = max_pool(x, (2,), 2, "SAME", return_indices=True)
        >>> values.ravel().tolist(), indices.ravel().tolist()
        ([3.0, 4.0, 0.0], [1, 3, 4])
    """
    x = checks.array("inputs", inputs)
    plan = cached_plan(
        x.shape,
        "max",
        window_shape,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
        boundary=boundary,
        dtype=dtype,
    )
    return execute.pool_by_plan(plan, x, mask, empty, return_indices, lengths=lengths)


@overload
def min_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[Windowing],
) -> Array: ...
@overload
def min_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[True],
    **more: Unpack[Windowing],
) -> WithIndices: ...
@overload
def min_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: bool,
    **more: Unpack[Windowing],
) -> Array | WithIndices: ...
def min_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: bool = False,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
    boundary: Boundaries = None,
    lengths: IntArray | None = None,
    dtype: DTypeLike | None = None,
) -> Array | WithIndices:
    """The smallest element of each window: `y[o] = min_j x[o * stride - low + j * dilation]`.

    Arguments and shapes are those of `max_pool`, and here too the winner takes the whole gradient.
    `empty` defaults to inf, or the dtype's greatest value.

    Examples:
        >>> min_pool(jnp.array([1, 3, 2, 4]), 2, axes=0).tolist()
        [1, 2, 2]
    """
    x = checks.array("inputs", inputs)
    plan = cached_plan(
        x.shape,
        "min",
        window_shape,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
        boundary=boundary,
        dtype=dtype,
    )
    return execute.pool_by_plan(plan, x, mask, empty, return_indices, lengths=lengths)


def avg_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    count_include_pad: CountPadding = None,
    *,
    divisor: float | None = None,
    dtype: DTypeLike | None = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
    boundary: Boundaries = None,
    lengths: IntArray | None = None,
) -> Array:
    """The mean of each window: `y[o] = sum_j x[o * stride - low + j * dilation] / n[o]`.

    Each element's gradient is `cotangent[o] / n[o]`, summed over the windows that cover it. The
    backward pass saves nothing. Shapes and the other arguments are those of `max_pool`; `empty`
    defaults to 0.

    Args:
        count_include_pad: Whether `n` counts padding: a bool, or one per axis. By default it does,
            as in Flax, unless there is a `mask`. It never counts masked elements, or the overhang
            that `ceil_mode` adds.
        divisor: A fixed `n`.
        dtype: The result's dtype. By default floats keep theirs and others give float32;
            with "same" integers keep theirs too. Integers round half to even and saturate.

    Examples:
        >>> avg_pool(jnp.arange(1.0, 6.0), 2, 2, axes=0, ceil_mode=True).tolist()
        [1.5, 3.5, 5.0]
    """
    x = checks.array("inputs", inputs)
    count_include_pad = arguments.counts_padding(count_include_pad, mask is not None)
    plan = cached_plan(
        x.shape,
        "mean",
        window_shape,
        strides,
        padding,
        count_include_pad=count_include_pad,
        divisor=divisor,
        dtype=dtype,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
        boundary=boundary,
    )
    return execute.pool_by_plan(plan, x, mask, empty, lengths=lengths)


def sum_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    dtype: DTypeLike | None = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
    boundary: Boundaries = None,
    lengths: IntArray | None = None,
) -> Array:
    """The sum of each window: `y[o] = sum_j x[o * stride - low + j * dilation]`.

    Each element's gradient is the sum of the cotangents of the windows that cover it. Arguments
    and shapes are those of `max_pool`; `empty` defaults to 0. The result has the dtype that
    `jnp.sum` gives.

    Args:
        dtype: The result's. The sum is taken in it, if it is wider than the default.

    Examples:
        >>> sum_pool(jnp.array([200, 200, 1], jnp.uint8), 2, axes=0).tolist()
        [400, 201]
    """
    x = checks.array("inputs", inputs)
    plan = cached_plan(
        x.shape,
        "sum",
        window_shape,
        strides,
        padding,
        dtype=dtype,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
        boundary=boundary,
    )
    return execute.pool_by_plan(plan, x, mask, empty, lengths=lengths)


def lp_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    p: float = 2,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
    boundary: Boundaries = None,
    lengths: IntArray | None = None,
) -> Array:
    """The Lp norm of each window: `y[o] = (sum_j |x[o * stride - low + j * dilation]|^p)^(1/p)`.

    `p` is a positive number, or `math.inf`. The powers do not overflow where the result fits.
    The gradient is `sign(x) * (|x| / y)^(p - 1)`, and 0 at 0. Shapes and the other arguments are
    those of `max_pool`; `empty` defaults to 0. Integers give float32.

    Examples:
        >>> lp_pool(jnp.array([3.0, -4.0, 0.0, 0.0]), 2, 2, axes=0).tolist()
        [5.0, 0.0]
    """
    x = checks.array("inputs", inputs)
    plan = cached_plan(
        x.shape,
        "lp",
        window_shape,
        strides,
        padding,
        p=p,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
        boundary=boundary,
    )
    return execute.pool_by_plan(plan, x, mask, empty, lengths=lengths)
