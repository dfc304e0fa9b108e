"""Runs a plan on an array."""

import functools
from collections.abc import Callable
from typing import Literal, overload

import jax
from jax import Array

from jaxpool._core import checks, masks, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.groups import Reduction
from jaxpool._core.types import WithIndices
from jaxpool._kernels.common import fences
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._primitives import steps
from jaxpool._primitives.steps import Runner
from jaxpool._window import limits, sequences
from jaxpool._window.statistics import pool_groups


@functools.lru_cache(maxsize=4096)
def _program(plan: Plan, indices: bool) -> Callable[..., Array | WithIndices]:
    """Returns the compiled function for a plan. It takes only arrays, since static arguments would
    double the cost of an eager call.
    """

    def run(
        x: Array, mask: Array | None, empty: Scalar | None, weights: Array | None
    ) -> Array | WithIndices:
        def formula(x: Array) -> Array | WithIndices:
            windows = WindowGroups(Runner(plan.implementation), plan, x.ndim, mask)
            return pool_groups(windows, x, empty, indices, weights)

        # `saving_only_pooled` is a checkpoint, which keeps the backward pass from saving arrays of
        # the input's size. Only a formula over whole axes needs it. Reductions have their own
        # derivatives, and the stages of overlapping windows have their own checkpoints.
        if isinstance(plan.mode.method, Reduction) or not plan.is_whole:
            return formula(x)
        return steps.saving_only_pooled(formula)(x)

    @compiled
    def pool_windows(
        x: Array,
        mask: Array | None = None,
        empty: Scalar | None = None,
        weights: Array | None = None,
        lengths: Array | None = None,
    ) -> Array | WithIndices:
        limits.check(plan, x.dtype, indices, weights)
        if not plan.is_whole:
            mask, weights = jax.tree.map(fences.unfolded, (mask, weights))
        arrays, split = (x, mask, empty, weights), sharding.entries(x)
        if lengths is not None and 0 not in x.shape:
            each_alone = functools.partial(sequences.pool_each_sequence, plan, indices)
            return sharding.automatically(each_alone, *arrays, lengths, result=split)
        # JAX refuses to slice an array along an axis that an explicit mesh axis splits. A single
        # kernel and a formula over whole axes take no such slices, so for them the mesh axes stay
        # explicit. Everything else runs with the mesh axes made automatic.
        is_kernel = isinstance(plan.mode.method, Reduction) and weights is None
        if is_kernel or (plan.is_whole and not plan.is_quantile):
            return sharding.pooling(run, *arrays, pooled=plan.positions, result=split)
        return sharding.automatically(run, *arrays, result=split)

    return pool_windows


@overload
def pool_by_plan(
    plan: Plan,
    x: Array,
    mask: object = ...,
    empty: object = ...,
    indices: Literal[False] = ...,
    *,
    weights: object = ...,
    lengths: object = ...,
) -> Array: ...
@overload
def pool_by_plan(
    plan: Plan,
    x: Array,
    mask: object = ...,
    empty: object = ...,
    indices: bool = ...,
    *,
    weights: object = ...,
    lengths: object = ...,
) -> Array | WithIndices: ...
def pool_by_plan(
    plan: Plan,
    x: Array,
    mask: object = None,
    empty: object = None,
    indices: bool = False,
    *,
    weights: object = None,
    lengths: object = None,
) -> Array | WithIndices:
    """Checks the arguments that may be arrays, and pools."""
    if mask is None and empty is None and weights is None and lengths is None and indices is False:
        return _program(plan, False)(x)
    pooled = _program(plan, checks.flag("return_indices", indices))(
        x,
        masks.for_axes(mask, x.shape, plan.positions),
        checks.empty(empty),
        masks.weights_for_axes(weights, x.shape, plan.positions),
        None if lengths is None else sequences.checked_lengths(lengths, plan, x.shape),
    )
    return masks.spoiled_if_additive(pooled, mask, x.shape, plan.positions)
