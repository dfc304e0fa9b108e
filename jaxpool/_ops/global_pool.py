"""Pooling of whole axes."""

from __future__ import annotations

from typing import Literal, Unpack, overload

import jax
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, masks
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.geometry import whole_axis
from jaxpool._core.settings import Settings, SettingsKeywords
from jaxpool._core.types import Implementation, Ints, Pooled, Results, Shape, Values, WithIndices
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes, Options
from jaxpool._window import execute


def plan_whole_axes(chosen: Options, shape: Shape, axes: object) -> tuple[Plan, ...]:
    """Returns a plan that pools whole axes, for each of the chosen modes."""
    whole = tuple(whole_axis(at, shape[at]) for at in checks.whole_axes(axes, shape))
    dtype = None if chosen.dtype is None else chosen.dtype.name
    plan = Plan(chosen.modes[0], whole, dtype=dtype, implementation=chosen.implementation)
    return plan.for_each(chosen)


@compiled
def _pool_whole_axes(
    x: Array,
    mask: Array | None,
    empty: Scalar | None,
    weights: Array | None,
    *,
    plans: tuple[Plan, ...],
    keepdims: bool,
    indices: bool,
) -> list[Pooled]:
    pooled = [
        execute.pool_by_plan(plan, x, mask, empty, indices, weights=weights) for plan in plans
    ]
    squeezed = () if keepdims else plans[0].positions
    return jax.tree.map(lambda result: lax.squeeze(result, squeezed), pooled)


class Keywords(SettingsKeywords, total=False):
    """The keyword arguments of `global_pool` and `sharded_global_pool`, for their overloads."""

    axes: Ints | None
    keepdims: bool
    empty: ArrayLike | None
    dtype: DTypeLike | None
    implementation: Implementation


class _Keywords(Keywords, total=False):
    mask: Values | None
    weights: Values | None


@overload
def global_pool(
    inputs: Values,
    mode: str = ...,
    *,
    return_indices: Literal[False] = ...,
    **more: Unpack[_Keywords],
) -> Array: ...
@overload
def global_pool(
    inputs: Values, mode: str = ..., *, return_indices: Literal[True], **more: Unpack[_Keywords]
) -> WithIndices: ...
@overload
def global_pool(
    inputs: Values, mode: Modes, *, return_indices: Literal[False] = ..., **more: Unpack[_Keywords]
) -> tuple[Array, ...]: ...
@overload
def global_pool(
    inputs: Values, mode: str | Modes = ..., *, return_indices: bool, **more: Unpack[_Keywords]
) -> Results: ...
def global_pool(
    inputs: Values,
    mode: str | Modes = "mean",
    *,
    axes: Ints | None = None,
    mask: Values | None = None,
    keepdims: bool = False,
    empty: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    implementation: Implementation = None,
    weights: Values | None = None,
    return_indices: bool = False,
    p: float = 2,
    ddof: float = 0,
    eps: float = 0,
    min_count: int = 1,
    q: float | None = None,
) -> Results:
    """Pools whole axes: `y[n, c] = pool(x[n, ..., c])`.

    Args:
        inputs: `[batch, *spatial, channels]`.
        mode: Any of `sequence_pool`'s but "first" and "last", with its formulas and gradients.
            A tuple of modes gives a tuple of results.
        axes: The pooled axes. The default, all but the first and last, takes one batch axis for
            granted: for one image, as under `jax.vmap`, pass `axes=(-3, -2)`.
        mask: Booleans or integers; elements where it is false are absent. It has the shape of
            `inputs` up to the last pooled axis, or the pooled axes alone, or every axis with size
            1 where it is shared.
        keepdims: Keep the pooled axes, at size 1.
        empty: The result where all is masked. Default: -inf for "max" and "logsumexp", inf for
            "min", 1 for "prod", and otherwise 0.
        dtype: The result's. Sums are taken in it, if it is the wider.
        weights: One number for each element, in any shape that `mask` may have. An element of
            weight w counts w times.
        return_indices: For max and min, also each winner's flat position over the pooled axes.
        p, ddof, eps, min_count, q: As for `sequence_pool`.

    Returns:
        `[batch, channels]`.

    Examples:
        >>> global_pool(jnp.arange(8.0).reshape(1, 2, 2, 2), "max").tolist()
        [[6.0, 7.0]]
    """
    x = checks.array("inputs", inputs)
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.AXES, mode, return_indices, dtype, implementation, settings)
    plans = plan_whole_axes(chosen, x.shape, axes)
    present = masks.for_axes(mask, x.shape, plans[0].positions)
    counts = masks.weights_for_axes(weights, x.shape, plans[0].positions)
    keeps = checks.flag("keepdims", keepdims)
    pooled = _pool_whole_axes(
        x, present, checks.empty(empty), counts, plans=plans, keepdims=keeps, indices=chosen.indices
    )
    pooled = masks.spoiled_if_additive(pooled, mask, x.shape, plans[0].positions, keeps)
    return chosen.packed(pooled)
