"""`window_pool`: every mode and every argument of a window pooling, in one function."""

from collections.abc import Sequence
from typing import Literal, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import (
    Boundaries,
    CeilMode,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Values,
    WithIndices,
)
from jaxpool._window import execute
from jaxpool._window.functions import cached_plan


@overload
def window_pool(
    inputs: Values, mode: str, window_shape: Ints | None, strides: Ints | None = ...,
    padding: Padding = ..., *, weights: Values | None = ..., footprint: Values | None = ...,
    boundary: Boundaries = ..., return_indices: Literal[False] = ..., dilation: Ints = ...,
    ceil_mode: CeilMode = ..., axes: Ints | None = ..., mask: Values | None = ...,
    lengths: IntArray | None = ..., empty: ArrayLike | None = ...,
    count_include_pad: bool | Sequence[bool] = ..., divisor: float | None = ...,
    dtype: DTypeLike | None = ..., p: float = ..., ddof: float = ..., eps: float = ...,
    implementation: Implementation = ...,
) -> Array: ...  # fmt: skip
@overload
def window_pool(
    inputs: Values, mode: str, window_shape: Ints | None, strides: Ints | None = ...,
    padding: Padding = ..., *, weights: Values | None = ..., footprint: Values | None = ...,
    boundary: Boundaries = ..., return_indices: Literal[True], dilation: Ints = ...,
    ceil_mode: CeilMode = ..., axes: Ints | None = ..., mask: Values | None = ...,
    lengths: IntArray | None = ..., empty: ArrayLike | None = ...,
    count_include_pad: bool | Sequence[bool] = ..., divisor: float | None = ...,
    dtype: DTypeLike | None = ..., p: float = ..., ddof: float = ..., eps: float = ...,
    implementation: Implementation = ...,
) -> WithIndices: ...  # fmt: skip
@overload
def window_pool(
    inputs: Values, mode: str, window_shape: Ints | None, strides: Ints | None = ...,
    padding: Padding = ..., *, weights: Values | None = ..., footprint: Values | None = ...,
    boundary: Boundaries = ..., return_indices: bool, dilation: Ints = ...,
    ceil_mode: CeilMode = ..., axes: Ints | None = ..., mask: Values | None = ...,
    lengths: IntArray | None = ..., empty: ArrayLike | None = ...,
    count_include_pad: bool | Sequence[bool] = ..., divisor: float | None = ...,
    dtype: DTypeLike | None = ..., p: float = ..., ddof: float = ..., eps: float = ...,
    implementation: Implementation = ...,
) -> Array | WithIndices: ...  # fmt: skip
def window_pool(
    inputs: Values,
    mode: str,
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
    implementation: Implementation = None,
) -> Array | WithIndices:
    """Any statistic of each window's elements.

    Padding without a `boundary` holds no elements, so every statistic leaves it out, unless
    `count_include_pad` asks an unweighted mean to count it. A NaN, an infinity or a huge value
    affects only the windows that hold it. Shapes and the other arguments are those of `max_pool`,
    `avg_pool` and `lp_pool`.

    Args:
        mode: "max", "min", "mean", "sum", "lp", "std", "var", "logsumexp", "prod" or "median".
            A median is NumPy's, the mean of the middle two, and its time grows with the window.
        weights: One for each element, spelt as `mask` is: an element of weight w counts w times.
            For "mean" and "sum"; and, if none is negative, "std", "var" and "logsumexp".
        footprint: A static boolean array of the window's shape: which of its taps are read.
        ddof, eps: A variance is `sum((x - mean)^2) / (n - ddof) + eps`, and "std" is its root.

    >>> window_pool(jnp.array([1.0, 9.0, 2.0, 3.0]), "median", 3, 1, "CIRCULAR", axes=0).tolist()
    [3.0, 2.0, 3.0, 2.0]
    >>> cross = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    >>> dot = jnp.zeros((3, 3), int).at[1, 1].set(1)
    >>> window_pool(dot, "max", 3, 1, "SAME", footprint=cross, axes=(0, 1)).tolist() == cross
    True
    """
    x = checks.array("inputs", inputs)
    plan = cached_plan(
        x.shape, mode, window_shape, strides, padding, footprint=footprint, boundary=boundary,
        dilation=dilation, ceil_mode=ceil_mode, axes=axes, count_include_pad=count_include_pad,
        divisor=divisor, dtype=dtype, p=p, ddof=ddof, eps=eps, implementation=implementation,
    )  # fmt: skip
    return execute.pool(plan, x, mask, empty, return_indices, weights=weights, lengths=lengths)
