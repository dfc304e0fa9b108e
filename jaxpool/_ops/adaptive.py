"""Pooling into a given number of bins: adaptive pooling and pyramids."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, geometry
from jaxpool._core.checks import Implementation, Ints
from jaxpool._core.sharding import staged
from jaxpool._ops.arguments import output_sizes
from jaxpool._window.execute import Reduction, reduce

Sizes = Ints | Sequence[int | None]
PYRAMID_MODES = ("max", "min", "mean", "sum")
BINS: dict[str, Callable[..., geometry.Axis]] = {
    "adaptive": geometry.adaptive_axis,
    "caffe": geometry.caffe_axis,
}


def _binned(
    mode: str, name: str, sizes: Any, axes: Any, shape: Any, implementation: Any, bins: str
) -> Reduction:
    wanted = output_sizes(name, sizes, axes, shape)
    if any(shape[at] == 0 for at in wanted):
        raise ValueError(
            f"`inputs` of shape {shape} has an empty pooled axis, which has no bins. Check `axes`."
        )
    checks.growth(name, shape, geometry.resized(shape, wanted))
    laid = tuple(BINS[bins](at, shape[at], size) for at, size in wanted.items())
    how = checks.implementation(implementation)
    return Reduction(mode, laid, include_pad=(True,) * len(laid), implementation=how)


def adaptive_avg_pool(
    inputs: ArrayLike,
    output_shape: Sizes,
    *,
    axes: Ints | None = None,
    implementation: Implementation = None,
) -> Array:
    """The mean of PyTorch's bins: `y[o] = mean(x[floor(o * n / m) : ceil((o + 1) * n / m)])`.

    Bins may overlap, and `m` may exceed `n`. Each element's gradient is the sum, over its bins, of
    the cotangent over the bin's size.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise.
        output_shape: `m` for each pooled axis, or None to keep its size; an int with `axes`.

    Returns:
        `[..., *output_shape, channels]`.

    >>> adaptive_avg_pool(jnp.arange(1.0, 6.0), 3, axes=0).tolist()
    [1.5, 3.0, 4.5]
    """
    x = checks.array("inputs", inputs)
    bins = _binned("mean", "output_shape", output_shape, axes, x.shape, implementation, "adaptive")
    return reduce(bins, x)


def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: Sizes,
    *,
    axes: Ints | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Any:
    """The max of PyTorch's bins: `y[o] = max(x[floor(o * n / m) : ceil((o + 1) * n / m)])`.

    Arguments and shapes are those of `adaptive_avg_pool`. Indices, ties and the gradient, which
    goes to each bin's winner, are those of `max_pool`.

    >>> adaptive_max_pool(jnp.array([1, 5, 2, 3, 4]), 3, axes=0).tolist()
    [5, 5, 4]
    """
    x = checks.array("inputs", inputs)
    bins = _binned("max", "output_shape", output_shape, axes, x.shape, implementation, "adaptive")
    return reduce(bins, x, indices=return_indices)


@staged
def _pyramid(x: Array, *, levels: tuple[Reduction, ...]) -> Array:
    pooled = [x.ndim + axis.position for axis in levels[0].axes]
    first, stop = pooled[0], pooled[0] + len(pooled)

    def flat(level: Reduction) -> Array:
        y = jnp.moveaxis(reduce(level, x, empty=0), pooled, range(first, stop))
        return y.reshape(*y.shape[:first], math.prod(y.shape[first:stop]), *y.shape[stop:])

    return jnp.concatenate([flat(level) for level in levels], first)


def pyramid_pool(
    inputs: ArrayLike,
    levels: Sequence[Ints] = (1, 2, 4),
    mode: str = "max",
    *,
    axes: Ints | None = None,
    bins: str = "adaptive",
    implementation: Implementation = None,
) -> Array:
    """Spatial pyramid pooling (He et al., 2014): the bins of every level, side by side.

    `y = concatenate([pool(x, level bins per axis).flatten() for level in levels])`, whose length
    does not depend on the input's size. The gradient is the sum of the levels' gradients.

    Args:
        inputs: `[batch, *spatial, channels]`, unless `axes` says otherwise.
        levels: Each level's number of bins: an int, or one per pooled axis.
        mode: "max", "min", "mean" or "sum".
        bins: "adaptive", or "caffe": equal windows of `ceil(n / level)` on an evenly padded axis.
            There a mean counts the padding, and a bin of nothing but padding gives 0.

    Returns:
        `[batch, all bins, channels]`: the bins take the place of the pooled axes.

    >>> pyramid_pool(jnp.ones((8, 13, 10, 256))).shape
    (8, 21, 256)
    """
    x = checks.array("inputs", inputs)
    mode, bins = check_pyramid(levels, mode, bins)
    positions = checks.positions(checks.axes(axes), None, x.shape)
    laid = [
        _binned(mode, "levels", level, positions, x.shape, implementation, bins) for level in levels
    ]
    return _pyramid(x, levels=tuple(laid))


def check_pyramid(levels: Any, mode: Any, bins: Any) -> tuple[str, str]:
    if not checks.is_sequence(levels) or not 0 < len(levels) <= 64:
        raise ValueError(
            f"`levels` must list 1 to 64 bin counts, such as (1, 2, 4), got {levels!r}."
        )
    for level in levels:
        for size in level if checks.is_sequence(level) else [level]:
            checks.integer("levels", size)
    return checks.choice("mode", mode, PYRAMID_MODES), checks.choice("bins", bins, BINS)
