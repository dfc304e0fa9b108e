"""Applies a mode to windows. Where they overlap, a statistic is merged from parts."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxpool._core import dtypes, formulas, scaling
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.geometry import pooled_shape, resized
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._kernels import merges
from jaxpool._kernels.windows import divisors, stages
from jaxpool._kernels.windows.median import median
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import steps
from jaxpool._statistics import pooling
from jaxpool._window.groups import WindowGroups
from jaxpool._window.plan import Plan

# `(windows, x, weights) -> values`, as `formulas.Formula`. Absent elements have weight 0.
Statistic = Callable[[WindowGroups, Array, Array | None], Array]


def _merged(windows: WindowGroups, merge: merges.Merge, state: merges.State) -> merges.State:
    if windows.present is not None:
        pairs = zip(state, merge.nothing, strict=True)
        state = tuple(jnp.where(windows.present, array, fill) for array, fill in pairs)
    return stages.merged(windows.problem(Reduction.SUM, state[0].dtype), merge, state)


def _logsumexp(windows: WindowGroups, x: Array, weights: Array | None) -> Array:
    if weights is not None:
        x = jnp.where(weights == 0, -jnp.inf, x + jnp.log(scaling.nonzero(weights)))
    return _merged(windows, merges.LOGSUMEXP, (x,))[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _zero_sum(problem: Windows, zeros: Array) -> Array:
    """A sum of zeros, which takes a pass only for its derivative."""
    return jnp.zeros_like(steps.pool(problem, None, zeros))


@_zero_sum.defjvp
def _(problem: Windows, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _zero_sum(problem, *primals), steps.pool(problem, None, *tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _product_kernel(problem: Windows, has_zeros: bool, x: Array) -> Array:
    return merges.product_of(stages.merged(problem, merges.PRODUCT, (x,)))


@_product_kernel.defjvp
def _product_jvp(
    problem: Windows, has_zeros: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    total = functools.partial(steps.pool, problem, None)

    def zeros_apart(x: Array) -> Array:
        zeros, count = jnp.where(x == 0, x, 0), total((x == 0).astype(x.dtype))
        of_zeros = formulas.product_of_zeros(zeros, count, functools.partial(_zero_sum, problem))
        others = _product_kernel(problem, False, scaling.nonzero(x))
        return jnp.where(count == 0, others, jnp.nan_to_num(others) * of_zeros)

    product = _product_kernel(problem, has_zeros, *primals)
    if has_zeros:
        return product, jax.jvp(zeros_apart, primals, tangents)[1]
    return product, product * total(tangents[0] / primals[0])


def _product(windows: WindowGroups, x: Array, _: Array | None) -> Array:
    x = x if windows.present is None else jnp.where(windows.present, x, 1)
    return _product_kernel(windows.problem(Reduction.SUM, x.dtype), True, x)


def _norm(windows: WindowGroups, x: Array, _: Array | None) -> Array:
    return _merged(windows, merges.norm(windows.plan.p), (x * jnp.sign(x),))[0]


def _relative(weights: Array, plan: Plan) -> Array:
    """Tiny or huge weights lose no digits in their products."""
    peak = jnp.where(jnp.isfinite(weights), jnp.abs(weights), 0).max(plan.positions, keepdims=True)
    return weights / scaling.binade(peak)


def _weighted_mean(windows: WindowGroups, x: Array, weights: Array | None) -> Array:
    if weights is None:
        return windows.mean(x)
    if windows.plan.divisor is not None:
        return windows.sum(x * weights.astype(x.dtype)) / windows.plan.divisor
    weights = _relative(weights, windows.plan)
    mass = scaling.nonzero(windows.sum(weights))
    unit = 1 / scaling.binade(mass)
    total = windows.sum(x * weights.astype(x.dtype))
    return total * unit.astype(x.dtype) / (mass * unit).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _variance_kernel(problem: Windows, how: Implementation, x: Array, *weights: Array) -> Array:
    return steps.pool(problem, how, x, *weights)


def _variance_jvp(
    problem: Windows, how: Implementation, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Linear in two window sums, so that the gradient is two of their transposes."""
    if not all(isinstance(tangent, SymbolicZero) for tangent in tangents[1:]):
        dense = (
            jnp.zeros_like(primal) if isinstance(tangent, SymbolicZero) else tangent
            for primal, tangent in zip(primals, tangents, strict=True)
        )
        return jax.jvp(functools.partial(stages.variance, problem), primals, tuple(dense))
    (x, *weights), change = primals, tangents[0]
    sums = dataclasses.replace(problem, mode=Reduction.SUM, weighted=False)

    def total(values: Array) -> Array:
        return steps.pool(sums, how, values * weights[0] if weights else values)

    if weights or problem.footprint:
        plane = resized([1] * x.ndim, {axis.position: axis.size for axis in problem.axes})
        mass = total(jnp.ones(plane, x.dtype))
    else:
        at = divisors.output_positions(problem.axes, x.ndim)
        mass = divisors.counts(problem.axes, at).astype(x.dtype)
    result, mass = _variance_kernel(problem, how, *primals), scaling.nonzero(mass)
    half = (total(x * change) - total(x) / mass * total(change)) / mass
    if problem.mode is Reduction.VAR:
        return result, 2 * half
    return result, half * jnp.where(result == 0, 0, 1 / scaling.nonzero(result))


_variance_kernel.defjvp(_variance_jvp, symbolic_zeros=True)


def _spread(root: bool, windows: WindowGroups, x: Array, weights: Array | None) -> Array:
    """The variance, or its root."""
    plan = windows.plan
    problem = windows.problem(Reduction.STD if root else Reduction.VAR, x.dtype)
    own = [] if weights is None else [_relative(weights, plan)]
    if weights is None and windows.present is not None:
        own = [windows.present.astype(x.dtype)]
    axes = tuple(dataclasses.replace(axis, include_pad=False) for axis in problem.axes)
    problem = dataclasses.replace(problem, axes=axes, weighted=bool(own))
    if steps.has_primitives(plan.implementation):
        result = _variance_kernel(problem, plan.implementation, x, *own)
    else:
        result = stages.variance(problem, x, *own)
    if plan.ddof:
        mass = windows.count() if weights is None else windows.sum(weights)
        factor = formulas.corrected(jnp.ones((), x.dtype), mass, plan.ddof)
        result *= scaling.power(factor, 0.5) if root else factor
    if plan.eps:
        return jnp.hypot(result, math.sqrt(plan.eps)) if root else result + plan.eps
    return result


_STATISTICS: dict[str, Statistic] = {
    "mean": _weighted_mean,
    "lp": _norm,
    "logsumexp": _logsumexp,
    "std": functools.partial(_spread, True),
    "var": functools.partial(_spread, False),
    "prod": _product,
    "median": median,
}


def default_empty(plan: Plan) -> Constant:
    return Constant({"max": -math.inf, "min": math.inf}.get(plan.mode.name, plan.mode.empty))


def pool_groups(
    groups: WindowGroups,
    x: Array,
    empty: Scalar | None = None,
    indices: bool = False,
    weights: Array | None = None,
) -> Array | WithIndices:
    plan, mode = groups.plan, groups.plan.mode
    dtype = plan.result_dtype(x.dtype, weights is not None)
    if 0 in x.shape:
        shape = pooled_shape(x.shape, groups.axes)
        fill = default_empty(plan) if empty is None else empty
        return pooling.pool_nothing(shape, dtype, fill, indices)
    # In an empty window, kernels leave the default for their own dtype and reduction.
    if empty is None and (dtypes.carrier(dtype) != dtype or plan.p == math.inf):
        empty = default_empty(plan)
    x = x.astype(plan.operand_dtype(x.dtype, weights is not None))
    if weights is not None:
        spanning = resized(weights.shape, {at: x.shape[at] for at in plan.positions})
        real = jnp.finfo(dtypes.working(x.dtype)).dtype
        weights = groups.zeroed(jnp.broadcast_to(weights, spanning).astype(real))
    pooler = pooling.Pooler(groups, x, weights, ddof=plan.ddof, eps=plan.eps)
    is_weighted_mean = weights is not None and mode.method is Reduction.MEAN
    if plan.is_sliced or (is_weighted_mean and (plan.divisor or not plan.is_whole)):
        values = _STATISTICS[mode.name](groups, pooler.values, weights)
        return pooler.finish(mode, values, dtype, pooling.or_default(mode, empty))
    return pooler.pool(mode, dtype, empty, indices)
