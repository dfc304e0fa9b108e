"""Anti-aliased downsampling."""

import dataclasses

from jax import Array

from jaxpool._core import checks, dtypes
from jaxpool._core.types import Boundaries, Implementation, Ints, Values
from jaxpool._window import execute
from jaxpool._window.spec import PoolSpec, resolve

MAX_SIDE = 64


def blur_spec(
    window_shape: Ints,
    strides: Ints,
    boundary: Boundaries,
    axes: Ints | None,
    implementation: Implementation,
) -> PoolSpec:
    entries = checks.sizes_per_axis("window_shape", window_shape, checks.axes(axes))
    sides = [checks.integer("window_shape", side, 1, MAX_SIDE) for side in entries]
    padding = [((side - 1) // 2, side // 2) for side in sides]
    return PoolSpec(
        "sum", sides, strides, padding, axes=axes, boundary=boundary, implementation=implementation
    )


def blur_pool(
    inputs: Values,
    window_shape: Ints = (3, 3),
    strides: Ints = 2,
    *,
    boundary: Boundaries = "reflect",
    axes: Ints | None = None,
    implementation: Implementation = None,
) -> Array:
    """Blurs with a binomial filter, then subsamples (Zhang, 2019).

    Along each axis, `y[o] = sum_j C(k - 1, j) / 2^(k - 1) * x[o * stride - (k - 1) // 2 + j]`.
    After a `max_pool` of stride 1, this makes that paper's anti-aliased max pooling.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise. Integers give float32.
        window_shape: The filter's size `k` along each axis, up to 64.
        boundary: As for `max_pool`; None pads with zeros.

    Returns:
        `[..., *ceil(spatial / strides), channels]`.

    >>> blur_pool(jnp.array([0.0, 4.0, 0.0, 8.0, 0.0]), 3, axes=0).tolist()
    [2.0, 3.0, 4.0]
    """
    x = checks.array("inputs", inputs)
    plan = resolve(blur_spec(window_shape, strides, boundary, axes, implementation), x.shape)
    result = dtypes.of_mean(x.dtype).name
    return execute.pool(dataclasses.replace(plan, binomial=True, dtype=result), x)
