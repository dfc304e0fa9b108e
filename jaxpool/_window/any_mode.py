"""`window_pool`: every mode and every argument of a window pooling, in one function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks
from jaxpool._core.settings import Settings, SettingsKeywords
from jaxpool._core.types import (
    Boundaries,
    CeilMode,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Results,
    Values,
    WithIndices,
)
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes
from jaxpool._window import execute
from jaxpool._window.functions import Windowing, cached_plan


class _Keywords(Windowing, SettingsKeywords, total=False):
    weights: Values | None
    footprint: Values | None
    count_include_pad: bool | Sequence[bool]
    divisor: float | None


@overload
def window_pool(
    inputs: Values,
    mode: str,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[_Keywords],
) -> Array: ...
@overload
def window_pool(
    inputs: Values,
    mode: str,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[True],
    **more: Unpack[_Keywords],
) -> WithIndices: ...
@overload
def window_pool(
    inputs: Values,
    mode: Modes,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[_Keywords],
) -> tuple[Array, ...]: ...
@overload
def window_pool(
    inputs: Values,
    mode: str | Modes,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    return_indices: bool,
    **more: Unpack[_Keywords],
) -> Results: ...
def window_pool(
    inputs: Values,
    mode: str | Modes,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    weights: Values | None = None,
    footprint: Values | None = None,
    boundary: Boundaries = None,
    return_indices: bool = False,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    lengths: IntArray | None = None,
    empty: ArrayLike | None = None,
    count_include_pad: bool | Sequence[bool] = False,
    divisor: float | None = None,
    dtype: DTypeLike | None = None,
    p: float = 2,
    ddof: float = 0,
    eps: float = 0,
    min_count: int = 1,
    q: float | None = None,
    implementation: Implementation = None,
) -> Results:
    """Any statistic of each window's elements.

    Padding without a `boundary` holds no elements, so every statistic leaves it out, unless
    `count_include_pad` asks an unweighted mean to count it. A NaN, an infinity or a huge value
    affects only the windows that hold it. Shapes and the other arguments are those of `max_pool`,
    `avg_pool` and `lp_pool`.

    Args:
        mode: "max", "min", "mean", "sum", "lp", "std", "var", "logsumexp", "prod", "median",
            "quantile" or "count". A tuple of modes gives a tuple of results. `sequence_pool` has
            their formulas.
        weights: One number for each element, in any shape that `mask` may have. An element of
            weight w counts w times. For "mean", "sum", "std", "var" and "logsumexp".
        footprint: A static boolean array of the window's shape: which of its taps are read.
        ddof, eps: A variance is `sum((x - mean)^2) / (n - ddof) + eps`, and "std" is its root.
        min_count: A window with fewer elements gives `empty`, as with pandas' `min_periods`.
        q: Which quantile, as a static number from 0 to 1.

    Examples:
        >>> spiky = jnp.array([1.0, 9.0, 2.0, 3.0])
        >>> window_pool(spiky, "median", 3, 1, "CIRCULAR", axes=0).tolist()
        [3.0, 2.0, 3.0, 2.0]
        >>> cross = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
        >>> dot = jnp.zeros((3, 3), int).at[1, 1].set(1)
        >>> window_pool(dot, "max", 3, 1, "SAME", footprint=cross, axes=(0, 1)).tolist() == cross
        True
    """
    x = checks.array("inputs", inputs)
    plan_of = functools.partial(
        cached_plan,
        footprint=footprint,
        boundary=boundary,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        count_include_pad=count_include_pad,
        divisor=divisor,
        dtype=dtype,
        implementation=implementation,
    )
    pool = functools.partial(
        execute.pool_by_plan,
        x=x,
        mask=mask,
        empty=empty,
        indices=return_indices,
        weights=weights,
        lengths=lengths,
    )
    geometry = window_shape, strides, padding
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    if not isinstance(mode, (tuple, list)):
        return pool(plan_of(x.shape, mode, *geometry, **vars(settings)))
    chosen = options.checked(Over.WINDOWS, mode, return_indices, settings=settings)
    if divisor is not None:
        options.require_owner("divisor", ["mean"], chosen.modes)
    return chosen.packed(
        [pool(plan) for plan in plan_of(x.shape, "mean", *geometry).for_each(chosen)]
    )
