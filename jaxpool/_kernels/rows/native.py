"""Describes groups of rows, and unpooling, to the C++ kernels."""

import dataclasses
import functools
import math
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.native import calls
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.rows.problem import RowProblem, Segments
from jaxpool._kernels.rows.summary import Links


def obstacle(problem: RowProblem) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    covered = calls.FLOATS if isinstance(problem, Segments) else calls.FLOATS + calls.BYTES
    return calls.dtype_obstacle(problem, covered)


def kernel(problem: RowProblem, step: Step) -> Kernel | None:
    if step is Step.SOFTMAX:
        by_ids = isinstance(problem, Segments) and not problem.by_offsets
        return _softmax if by_ids and problem.dtype == np.float32 else None
    return functools.partial(_call, step) if step in calls.STEPS else None


def wants_float32(problem: Segments | Links, data: Array) -> bool:
    """Short rows of 16-bit floats would be converted lane by lane, and sorted if out of order."""
    features = math.prod(data.shape[data.ndim + problem.position + 1 :])
    in_order = problem.by_offsets or problem.is_sorted
    return problem.dtype.itemsize == 2 and features <= (4 if in_order else 32)


def _call(step: Step, problem: RowProblem, data: Array, *rest: Array) -> Results:
    if isinstance(problem, Segments) and wants_float32(problem, data):
        wide = dataclasses.replace(problem, dtype=np.dtype(np.float32))
        results = _call(step, wide, data.astype(wide.dtype), *rest)
        if isinstance(results, tuple):
            return results[0].astype(problem.dtype), results[1]
        return results.astype(problem.dtype)
    handler = "segments" if isinstance(problem, Segments) else "placement"
    attributes = _attributes(problem, calls.input_shape(step, problem, data))
    return calls.call(handler, attributes, step, problem, data, *rest)


def _needs_no_shift(logits: Array) -> Array:
    """Their exponentials are far from both ends of float32, as are any sums of those."""
    return ((logits >= -20) & (logits <= 40)) | (logits == -jnp.inf)


def _softmax(problem: Segments, x: Array, ids: Array) -> tuple[Array, Array]:
    # Rows stay flat, since XLA does not vectorise along a short last axis.
    def of_rows(pooled: Array) -> Array:
        return cast(Array, _call(Step.SPREAD, problem, pooled, ids)).ravel()

    def shifted(logits: Array) -> Array:
        maxima = dataclasses.replace(problem, mode=Reduction.MAX)
        peak = cast(Array, _call(Step.EXTREME, maxima, logits.reshape(x.shape), ids))
        # So a group gets the same bits whether or not another one needs this branch.
        stays = _needs_no_shift(peak) | ~jnp.isfinite(peak)
        return jnp.exp(logits - of_rows(jnp.where(stays, 0, peak)))

    terms = lax.cond(_needs_no_shift(x.ravel()).all(), jnp.exp, shifted, x.ravel())
    total = cast(Array, _call(Step.TOTAL, problem, terms.reshape(x.shape), ids))
    divisors = of_rows(total)  # 0 for padding
    shares = jnp.where(divisors == 0, 0, terms / divisors)
    return shares.reshape(x.shape), (total != 0).astype(x.dtype)


def _attributes(problem: RowProblem, shape: Shape) -> Attributes:
    at = len(shape) + problem.position
    batch, features = math.prod(shape[:at]), math.prod(shape[at + 1 :])
    attributes = integers(batch=batch, rows=problem.rows, groups=problem.groups, features=features)
    if isinstance(problem, Segments):
        attributes["by_offsets"] = np.bool_(problem.by_offsets)
    return attributes
