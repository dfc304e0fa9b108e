"""Stochastic pooling."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool import _primitives as autodiff
from jaxpool._core import checks, dtypes
from jaxpool._core.checks import Implementation, Ints
from jaxpool._core.sharding import staged
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows
from jaxpool._window.execute import Reduction, check, reduce
from jaxpool._window.spec import CeilMode, Padding, PoolSpec, resolve


def _draw(problem: Windows, weights: Array, threshold: Array) -> Array:
    """Each window's winner: the element at which the running weight reaches `threshold`."""
    axes: Any = problem.axes
    for axis in axes:
        weights = layout.padded(weights, axis, 0)

    def visit(step: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (running, winner), weight = state, weights
        taps = [t.astype(jnp.int32) for t in jnp.unravel_index(step, [a.window for a in axes])]
        for axis, tap in zip(axes, taps, strict=True):
            weight = layout.tap(weight, axis, tap * axis.dilation)
        takes = ((weight > 0) & (running < threshold)) | (jnp.isnan(weight) & ~jnp.isnan(running))
        return running + weight, jnp.where(takes, layout.pack_winner(problem, taps), winner)

    nobody = jnp.full_like(threshold, problem.no_winner, problem.winner_dtype)
    return lax.fori_loop(0, problem.area, visit, (jnp.zeros_like(threshold), nobody), unroll=4)[1]


@staged
def _sampled(x: Array, mask: Any, key: Array, *, sums: Reduction, indices: bool) -> Any:
    maxima = dataclasses.replace(sums, mode="max")
    if 0 in x.shape:
        return reduce(maxima, x, empty=0, indices=indices)
    check(maxima, x.shape, x.dtype, indices)
    weights = jnp.maximum(lax.stop_gradient(x).astype(dtypes.working(x.dtype)), 0)
    weights = weights if mask is None else jnp.where(mask, weights, 0)
    total = reduce(sums, weights)
    problem = dataclasses.replace(maxima.problem(x.dtype), mode="drawn")
    threshold = total * (1 - jax.random.uniform(key, total.shape, total.dtype))
    winner = _draw(problem, weights, threshold)
    values = autodiff.pick(problem, x.astype(problem.dtype), winner)
    if not indices:
        return values.astype(x.dtype)
    at = layout.output_positions(problem.axes)
    return values.astype(x.dtype), layout.flat_indices(problem, winner, problem.axes, at)


@staged
def _expected(x: Array, mask: Any, *, sums: Reduction) -> Array:
    wide = x.astype(dtypes.working(x.dtype))
    wide = wide if mask is None else jnp.where(mask, wide, 0)
    total, squares = reduce(sums, wide), reduce(sums, wide * wide)
    mean = jnp.where(total <= 0, 0, squares / jnp.where(total <= 0, 1, total))
    return mean.astype(dtypes.of_mean(x.dtype))


def _check_key(key: Any) -> Array:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not ((typed and shape == ()) or (not typed and dtype == jnp.uint32 and key.ndim == 1)):
        raise TypeError(f"`key` must be one key from `jax.random.key`, or None, got {key!r}.")
    return key


def stochastic_pool(
    inputs: ArrayLike,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    key: Array | None,
    return_indices: bool = False,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Any:
    """Draws one element of each window, with probability `x / sum(x)` (Zeiler and Fergus, 2013).

    Windows and channels draw independently, and the drawn element takes the whole gradient. Only
    positive elements are drawn, so use it after a ReLU; a window with none gives 0 and index -1.
    Shapes and the other arguments are those of `max_pool`.

    Args:
        key: A random key; or None for the inference form, `sum(x^2) / sum(x)`, which is 0 where
            the sum is not positive. As in Caffe, this form does not skip negative elements.

    >>> x = jnp.array([1.0, 3.0, 0.0, 2.0])
    >>> stochastic_pool(x, 2, 2, axes=0, key=None).tolist()
    [2.5, 2.0]
    >>> stochastic_pool(x, 2, 2, axes=0, key=jax.random.key(0)).tolist() in ([1, 2], [3, 2])
    True
    """
    x = checks.array("inputs", inputs)
    dtypes.require_real("inputs", x.dtype, "stochastic pooling")
    spec = PoolSpec(
        "sum", window_shape, strides, padding,
        dilation=dilation, ceil_mode=ceil_mode, axes=axes, implementation=implementation,
    )  # fmt: skip
    sums, mask = resolve(spec, x.shape), checks.mask(mask, x.shape)
    indices = checks.flag("return_indices", return_indices)
    if key is not None:
        return _sampled(x, mask, _check_key(key), sums=sums, indices=indices)
    if indices:
        raise ValueError("`return_indices` needs a `key`: without one, no element is drawn.")
    return _expected(x, mask, sums=sums)
