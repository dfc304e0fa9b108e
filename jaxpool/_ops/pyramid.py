"""Spatial pyramid pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, geometry, masks, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import Implementation, Ints, Values
from jaxpool._kernels.windows.plan import Plan
from jaxpool._ops.adaptive import plan_bins
from jaxpool._statistics import table
from jaxpool._statistics.mode import Over
from jaxpool._window import execute


@compiled
def _pyramid(x: Array, mask: Values | None, *, levels: tuple[Plan, ...]) -> Array:
    positions = levels[0].positions
    first = x.ndim + positions[0]
    together = range(first, first + len(positions))

    def pool_levels(x: Array, mask: Array | None) -> Array:
        pooled = (
            jnp.moveaxis(execute.pool_by_plan(level, x, mask, empty=0), positions, together)
            for level in levels
        )
        return lax.concatenate([lax.collapse(y, first, together.stop) for y in pooled], first)

    kept = sharding.without(sharding.entries(x), positions)
    return sharding.pooling(
        pool_levels, x, mask, pooled=positions, result=(*kept[:first], None, *kept[first:])
    )


def pyramid_pool(
    inputs: Values,
    levels: Sequence[Ints] = (1, 2, 4),
    mode: str = "max",
    *,
    axes: Ints | None = None,
    bins: str = "adaptive",
    implementation: Implementation = None,
    mask: Values | None = None,
) -> Array:
    """Spatial pyramid pooling (He et al., 2014): the bins of every level, side by side.

    `y = concatenate([pool(x, level bins per axis).flatten() for level in levels])`, whose length
    does not depend on the input's size. The gradient is the sum of the levels' gradients.

    Args:
        inputs: `[batch, *spatial, channels]`, with one batch axis, unless `axes` says otherwise.
        levels: Each level's number of bins: an int, or one per pooled axis.
        mode: "max", "min", "mean" or "sum".
        bins: "adaptive", or "caffe": equal windows of `ceil(n / level)` on an evenly padded axis.
            There a mean without a `mask` counts the padding.
        mask: As for `max_pool`. A bin with no element gives 0.

    Returns:
        `[batch, all bins, channels]`: the bins take the place of the pooled axes.

    Examples:
        >>> pyramid_pool(jnp.ones((8, 13, 10, 256))).shape
        (8, 21, 256)
    """
    x = checks.array("inputs", inputs)
    mode, bins = check_pyramid(levels, mode, bins)
    positions = checks.positions(checks.axes(axes), None, x.shape)
    sizes = [checks.output_sizes("levels", level, positions, x.shape) for level in levels]
    kept = [size for at, size in enumerate(x.shape, -x.ndim) if at not in positions]
    checks.growth("levels", x.shape, (sum(math.prod(level.values()) for level in sizes), *kept))
    if bins == "caffe" and is_symbolic(*(x.shape[at] for at in positions)):
        raise TypeError('`bins`="caffe" needs pooled axes of static size. Use "adaptive".')
    caffe_axis = functools.partial(geometry.caffe_axis, include_pad=mask is None)
    make_axis = caffe_axis if bins == "caffe" else geometry.adaptive_axis
    plans = tuple(plan_bins(mode, x.shape, level, implementation, make_axis) for level in sizes)
    present = masks.for_axes(mask, x.shape, positions)
    # A traced integer mask might be an additive one, as attention uses, with negative entries for
    # absent elements. It is passed on as it came, and not as booleans, so that each level can check
    # for such entries.
    return _pyramid(x, mask if masks.may_be_additive(mask) else present, levels=plans)


def check_pyramid(levels: object, mode: object, bins: object) -> tuple[str, str]:
    if not checks.is_sequence(levels) or not 0 < len(levels) <= 64:
        raise ValueError(
            f"`levels` must list 1 to 64 bin counts, such as (1, 2, 4), got {checks.shown(levels)}."
        )
    for level in levels:
        for size in level if checks.is_sequence(level) else [level]:
            checks.integer("levels", size)
    return table.named(mode, Over.BINS).name, checks.choice("bins", bins, ("adaptive", "caffe"))
