"""Stochastic pooling."""

from __future__ import annotations

import dataclasses
from typing import Literal, overload

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, masks, scaling, sharding
from jaxpool._core.compiling import Constant, compiled
from jaxpool._core.geometry import pooled_shape
from jaxpool._core.groups import Reduction
from jaxpool._core.types import CeilMode, Implementation, Ints, Padding, Values, WithIndices
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.windows.adapters import boundaries
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.parts import taps, winners
from jaxpool._kernels.windows.plan import Plan
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives.steps import Runner
from jaxpool._statistics import pooling
from jaxpool._window import limits
from jaxpool._window.spec import PoolSpec, resolve


def _draw(problem: Windows, weights: Array, threshold: Array) -> Array:
    """Returns each window's drawn tap: the first at which the running sum of the weights reaches
    `threshold`.
    """
    weights, problem = boundaries.extend(weights, problem.axes), problem.extended
    for axis in problem.axes:
        weights = taps.padded(weights, axis, 0)

    def visit(number: int | Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        running, winner = state
        weight, digits = taps.at_number(weights, problem.axes, jnp.asarray(number, jnp.int32))
        takes = ((weight > 0) & (running < threshold)) | (jnp.isnan(weight) & ~jnp.isnan(running))
        return running + weight, jnp.where(takes, winners.pack(problem, digits), winner)

    nobody = jnp.full_like(threshold, problem.no_winner, problem.winner_dtype)
    unroll = 4 if isinstance(problem.area, int) else None
    start = jnp.zeros_like(threshold), nobody
    _, winner = lax.fori_loop(0, problem.area, visit, start, unroll=unroll)
    return winner


def _sampled(windows: WindowGroups, x: Array, key: Array, indices: bool) -> Array | WithIndices:
    """Draws one element of each window, with a probability in proportion to its value."""
    wide = lax.stop_gradient(x).astype(dtypes.working(x.dtype))
    # Subnormal numbers count as 0, as negative ones do. Only some devices flush subnormals to 0 by
    # themselves, and every device must draw the same element.
    smallest = jnp.finfo(wide.dtype).tiny
    weights = windows.zeroed(jnp.where(wide < smallest, 0, wide))
    total = windows.sum(weights)
    problem = dataclasses.replace(windows.problem(Reduction.MAX, x.dtype), mode=Reduction.DRAWN)
    threshold = total * (1 - jax.random.uniform(key, total.shape, total.dtype))
    winner = _draw(problem, weights, jnp.maximum(threshold, smallest))
    (values,) = windows.run(Step.PICK, problem, x.astype(problem.dtype), winner)
    if not indices:
        return values.astype(x.dtype)
    return values.astype(x.dtype), windows.indices(problem, winner)


def _expected(windows: WindowGroups, x: Array) -> Array:
    """Returns `sum(x^2) / sum(x)` for each window, which is the form for inference.

    Squares can overflow or underflow. So they are summed at three scales, and each window takes the
    sum whose scale suits its values.
    """
    wide = windows.zeroed(windows.only_read(x).astype(dtypes.working(x.dtype)))
    far = 2.0 ** (jnp.finfo(wide.dtype).maxexp * 5 // 8)
    bounded = wide.clip(-(far**0.6), far**0.6)
    usual = windows.sum(bounded * bounded)
    large, small = usual > far, usual < 1 / far
    squares = jnp.where(large, windows.sum((wide / far) ** 2), usual)
    squares = jnp.where(
        small, windows.sum((wide.clip(-(far**-0.4), far**-0.4) * far) ** 2), squares
    )
    unit = jnp.where(large, far, jnp.where(small, 1 / far, 1)).astype(wide.dtype)
    total = windows.sum(wide)
    mean = scaling.quotient(squares, jnp.where(total <= 0, 1, total / unit)) * unit
    return jnp.where(total <= 0, 0, mean).astype(dtypes.of_mean(x.dtype))


@compiled
def _pool_stochastically(
    x: Array, mask: Array | None, key: Array | None, *, plan: Plan, indices: bool
) -> Array | WithIndices:
    def pool_windows(x: Array, mask: Array | None, key: Array | None) -> Array | WithIndices:
        if 0 in x.shape:
            dtype = dtypes.of_mean(x.dtype) if key is None else x.dtype
            return pooling.pool_nothing(
                pooled_shape(x.shape, plan.axes), dtype, Constant(0), indices
            )
        windows = WindowGroups(Runner(plan.implementation), plan, x.ndim, mask)
        return _expected(windows, x) if key is None else _sampled(windows, x, key, indices)

    limits.check(plan, x.dtype, indices)
    split = sharding.entries(x)
    if key is None:
        return sharding.pooling(pool_windows, x, mask, None, pooled=plan.positions, result=split)
    return sharding.automatically(pool_windows, x, mask, key, result=split)


def check_key(key: Array) -> None:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not ((typed and shape == ()) or (not typed and dtype == jnp.uint32 and key.ndim == 1)):
        raise TypeError(
            f"`key` must be one key from `jax.random.key`, or None, got {checks.shown(key)}."
        )


@overload
def stochastic_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    key: Array | None,
    return_indices: Literal[False] = ...,
    dilation: Ints = ...,
    ceil_mode: CeilMode = ...,
    axes: Ints | None = ...,
    mask: Values | None = ...,
    implementation: Implementation = ...,
) -> Array: ...
@overload
def stochastic_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    key: Array | None,
    return_indices: Literal[True],
    dilation: Ints = ...,
    ceil_mode: CeilMode = ...,
    axes: Ints | None = ...,
    mask: Values | None = ...,
    implementation: Implementation = ...,
) -> WithIndices: ...
@overload
def stochastic_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = ...,
    padding: Padding = ...,
    *,
    key: Array | None,
    return_indices: bool,
    dilation: Ints = ...,
    ceil_mode: CeilMode = ...,
    axes: Ints | None = ...,
    mask: Values | None = ...,
    implementation: Implementation = ...,
) -> Array | WithIndices: ...
def stochastic_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    key: Array | None,
    return_indices: bool = False,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    implementation: Implementation = None,
) -> Array | WithIndices:
    """Draws one element of each window, with probability `x / sum(x)` (Zeiler and Fergus, 2013).

    Windows and channels draw independently, and the drawn element takes the whole gradient. Only
    positive elements are drawn, so use it after a ReLU; a window with none gives 0 and index -1.
    Shapes and the other arguments are those of `max_pool`.

    Args:
        key: A random key; or None for the inference form, `sum(x^2) / sum(x)`, which is 0 where
            the sum is not positive. As in Caffe, this form does not skip negative elements.

    Examples:
        >>> x = jnp.array([1.0, 3.0, 0.0, 2.0])
        >>> stochastic_pool(x, 2, 2, axes=0, key=None).tolist()
        [2.5, 2.0]
        >>> stochastic_pool(x, 2, 2, axes=0, key=jax.random.key(0)).tolist() in ([1, 2], [3, 2])
        True
    """
    x = checks.array("inputs", inputs)
    dtypes.require_real("inputs", x.dtype, "stochastic pooling")
    spec = PoolSpec(
        "max",
        window_shape,
        strides,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
    )
    plan, indices = resolve(spec, x.shape), checks.flag("return_indices", return_indices)
    if key is not None:
        check_key(key)
    elif indices:
        raise ValueError("`return_indices` needs a `key`: without one, no element is drawn.")
    present = masks.for_axes(mask, x.shape, plan.positions)
    pooled = _pool_stochastically(x, present, key, plan=plan, indices=indices)
    return masks.spoiled_if_additive(pooled, mask, x.shape, plan.positions)
