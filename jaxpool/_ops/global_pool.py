"""Pooling of whole axes."""

from typing import Literal, overload

import jax
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.geometry import whole_axis
from jaxpool._core.types import Implementation, Ints, Shape, Values, WithIndices
from jaxpool._statistics import table as modes
from jaxpool._window import execute
from jaxpool._window.plan import Plan


def plan_whole_axes(
    mode: object, shape: Shape, axes: object, implementation: object, dtype: DTypeLike | None = None
) -> Plan:
    result = dtypes.requested(dtype)
    return Plan(
        modes.named(mode, modes.Over.AXES),
        tuple(whole_axis(at, shape[at]) for at in checks.whole_axes(axes, shape)),
        dtype=None if result is None else result.name,
        implementation=checks.implementation(implementation),
    )


@compiled
def _global(
    x: Array,
    mask: Array | None,
    empty: Scalar | None,
    weights: Array | None,
    *,
    plan: Plan,
    keepdims: bool,
    indices: bool,
) -> Array | WithIndices:
    pooled = execute.pool(plan, x, mask, empty, indices, weights=weights)
    return pooled if keepdims else jax.tree.map(lambda a: lax.squeeze(a, plan.positions), pooled)


@overload
def global_pool(
    inputs: Values, mode: str = ..., *, axes: Ints | None = ..., mask: Values | None = ...,
    keepdims: bool = ..., empty: ArrayLike | None = ..., dtype: DTypeLike | None = ...,
    implementation: Implementation = ..., weights: Values | None = ...,
    return_indices: Literal[False] = ...,
) -> Array: ...  # fmt: skip
@overload
def global_pool(
    inputs: Values, mode: str = ..., *, axes: Ints | None = ..., mask: Values | None = ...,
    keepdims: bool = ..., empty: ArrayLike | None = ..., dtype: DTypeLike | None = ...,
    implementation: Implementation = ..., weights: Values | None = ...,
    return_indices: Literal[True],
) -> WithIndices: ...  # fmt: skip
@overload
def global_pool(
    inputs: Values, mode: str = ..., *, axes: Ints | None = ..., mask: Values | None = ...,
    keepdims: bool = ..., empty: ArrayLike | None = ..., dtype: DTypeLike | None = ...,
    implementation: Implementation = ..., weights: Values | None = ..., return_indices: bool,
) -> Array | WithIndices: ...  # fmt: skip
def global_pool(
    inputs: Values,
    mode: str = "mean",
    *,
    axes: Ints | None = None,
    mask: Values | None = None,
    keepdims: bool = False,
    empty: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    implementation: Implementation = None,
    weights: Values | None = None,
    return_indices: bool = False,
) -> Array | WithIndices:
    """Pools whole axes: `y[n, c] = pool(x[n, ..., c])`.

    Args:
        inputs: `[batch, *spatial, channels]`.
        mode: Any of `sequence_pool`'s but "first" and "last", with its formulas and gradients.
        axes: The pooled axes. The default, all but the first and last, takes one batch axis for
            granted: for one image, as under `jax.vmap`, pass `axes=(-3, -2)`.
        mask: Booleans or integers; elements where it is false are absent. It has the shape of
            `inputs` up to the last pooled axis, or the pooled axes alone, or every axis with size
            1 where it is shared.
        keepdims: Keep the pooled axes, at size 1.
        empty: The result where all is masked. Default: -inf for "max" and "logsumexp", inf for
            "min", 1 for "prod", and otherwise 0.
        dtype: The result's, but for max and min. Sums are taken in it, if it is the wider.
        weights: Spelt as `mask` is. An element of weight w counts w times.
        return_indices: For max and min, also each winner's flat position over the pooled axes.

    Returns:
        `[batch, channels]`.

    >>> global_pool(jnp.arange(8.0).reshape(1, 2, 2, 2), "max").tolist()
    [[6.0, 7.0]]
    """
    x = checks.array("inputs", inputs)
    plan = plan_whole_axes(mode, x.shape, axes, implementation, dtype)
    return _global(
        x,
        masks.for_axes(mask, x.shape, plan.positions),
        checks.empty(empty),
        masks.weights_for_axes(weights, x.shape, plan.positions),
        plan=plan,
        indices=checks.flag("return_indices", return_indices),
        keepdims=checks.flag("keepdims", keepdims),
    )
