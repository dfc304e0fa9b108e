"""Describes gathered and weighted rows, and summaries, to the C++ kernels."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.native import calls, library
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.rows.native import wants_float32
from jaxpool._kernels.rows.summary import STATISTICS, Links, Summary


def obstacle(problem: Links) -> str | None:
    return calls.dtype_obstacle(problem, calls.FLOATS)


def kernel(problem: Links, step: Step) -> Kernel | None:
    if step is Step.SUMMARY:
        return _summary
    # For a lone group this is a broadcast product, which XLA fuses with whatever uses it.
    if step is Step.SPREAD and problem.groups == 1 and not problem.gathers:
        return None
    return functools.partial(_links, step) if step in (Step.TOTAL, Step.SPREAD, Step.DOT) else None


def _attributes(problem: Links, data: Array, heads: int) -> Attributes:
    at = data.ndim + problem.position
    sizes = integers(
        batch=math.prod(data.shape[:at]), rows=problem.rows, elements=problem.elements,
        groups=problem.groups, heads=heads, width=math.prod(data.shape[at + 1 :]) // heads,
    )  # fmt: skip
    flags = {"by_offsets": np.bool_(problem.by_offsets), "gathers": np.bool_(problem.gathers)}
    return {"digest": library.load().digest, **sizes, **flags}


def _or_empty(rows: Array | None) -> Array:
    return jnp.zeros(0, jnp.int32) if rows is None else rows


def _links(step: Step, problem: Links, data: Array, grouping: Array, *rest: Array) -> Array:
    rows, factors = problem.split(rest)
    # A table may be far larger than what is read of it.
    if not problem.gathers and wants_float32(problem, data):
        data = data.astype(jnp.float32)
    factor, guards = factors or [jnp.zeros(0, problem.result_dtype)] * 2
    heads = math.prod(guards.shape[data.ndim + problem.position + 1 :])
    resized = problem.input_shape if step.is_backward else problem.pooled_shape
    shape = guards.shape if step is Step.DOT else resized(data.shape)
    run = jax.ffi.ffi_call(
        library.load().target("links"), jax.ShapeDtypeStruct(shape, problem.result_dtype)
    )
    result = run(
        data, grouping, _or_empty(rows), factor, guards, step=str(step),
        weighted=np.bool_(problem.is_weighted), **_attributes(problem, data, heads),
    )  # fmt: skip
    return result.astype(problem.dtype) if step.is_backward else result


def _summary(problem: Summary, x: Array, grouping: Array, *rest: Array) -> tuple[Array, ...]:
    shape = problem.pooled_shape(x.shape)
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in problem.result_dtypes]
    wanted = {name: np.bool_(name in problem.results) for name in (*STATISTICS, "argmax", "argmin")}
    found = jax.ffi.ffi_call(library.load().target("summary"), results)(
        x, grouping, _or_empty(problem.split(rest)[0]), ddof=np.float64(problem.ddof),
        eps=np.float64(problem.eps), **wanted, **_attributes(problem, x, 1),
    )  # fmt: skip
    return tuple(found)
