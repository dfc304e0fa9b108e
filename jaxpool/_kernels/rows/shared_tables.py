"""`vmap` over look-ups in one table: the examples are joined, so that it is not copied for each."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, sharding
from jaxpool._core.sizes import surely_less
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.summary import Links, Summary
from jaxpool._primitives.call import Bind, Call


def applies(step: Step, call: Call, operands: Sequence[Array], dims: Sequence[int | None]) -> bool:
    problem = call.problem
    if not (isinstance(problem, Links) and problem.gathers and dims[0] is None):
        return False
    size = next(x.shape[dim] for x, dim in zip(operands, dims, strict=True) if dim is not None)
    return (
        step in (Step.TOTAL, Step.DOT, Step.SUMMARY)
        and operands[0].ndim == -problem.position
        and not any(any(sharding.entries(operand)) for operand in operands)
        and size != 0
        and not any(
            surely_less(checks.MAX_INDEX - 1, size * n) for n in (problem.elements, problem.groups)
        )
    )


def batch(
    bind: Bind, step: Step, size: int, operands: Sequence[Array], dims: Sequence[int | None],
    call: Call,
) -> list[Array]:  # fmt: skip
    problem, (table, *rest) = cast(Links, call.problem), call.split(operands)[0]
    grouping, rows, *others = (
        jnp.broadcast_to(x, (size, *x.shape)) if dim is None else jnp.moveaxis(x, dim, 0)
        for x, dim in zip(rest, dims[1:], strict=False)
    )
    examples = axiswise.positions(size, -2, 2)
    is_present = membership.present(problem.segments(), grouping)
    if problem.by_offsets:
        # What lies between two examples' groups joins the earlier one, as padding.
        starts = membership.clamped(grouping, problem.elements)[:, :-1]
        starts += examples * problem.elements
        grouping = axiswise.pad(starts.ravel(), -1, 0, 1, size * problem.elements)
        rows = jnp.where(is_present, rows, -1)
    else:
        grouping = jnp.where(is_present, grouping + examples * problem.groups, -1).ravel()
    joined = dataclasses.replace(
        problem, elements=size * problem.elements, groups=size * problem.groups
    )
    flat = (lax.collapse(x, 0, 2) for x in (rows, *others))
    results = bind(table, grouping, *flat, call=Call(joined, call.implementation))
    each = problem.elements if step is Step.DOT else problem.groups
    results = [y.reshape(size, each, *y.shape[1:]) for y in results]
    if isinstance(problem, Summary):
        for at in range(len(problem.statistics), len(results)):
            first = axiswise.with_trailing_axes(examples, results[at].ndim) * problem.elements
            results[at] = jnp.where(results[at] < 0, -1, results[at] - first)
    return results
