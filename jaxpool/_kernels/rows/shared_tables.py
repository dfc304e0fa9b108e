"""The `vmap` rule for a batch of look-ups in one shared table.

The usual rule would broadcast the table, which copies it for each example. Here the examples'
elements are joined end to end into one larger problem, whose results are split again.
"""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, sharding
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_less
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows


def _one_look_up(problem: Rows, run: Run, size: int, table: Array, ids: Array) -> list[Array]:
    """Looks up the ids of `size` examples, which lie along the first axis, in one shared table."""
    at = ids.ndim - 2
    one = dataclasses.replace(problem, rows=size * problem.rows, elements=size * problem.rows)
    (found,) = run(Step.SPREAD, one, table, lax.collapse(jnp.moveaxis(ids, 0, at), at))
    each = found.reshape(*found.shape[:at], size, problem.rows, *found.shape[at + 1 :])
    return [jnp.moveaxis(each, at, 0)]


def joined(
    problem: Rows,
    step: Step,
    run: Run,
    size: int,
    operands: Sequence[Array],
    dims: Sequence[int | None],
) -> list[Array] | None:
    """Runs a step for `size` examples as one problem. It returns None if that cannot be done, as
    when they do not share their table.
    """
    if (
        size == 0
        or any(any(sharding.entries(operand)) for operand in operands)
        or any(
            surely_less(checks.MAX_INDEX - 1, size * n) for n in (problem.elements, problem.groups)
        )
    ):
        return None
    is_plain_by_ids = not (problem.is_linked or problem.by_offsets)
    if step is Step.SPREAD and is_plain_by_ids and problem.mode is Reduction.SUM:
        if dims[0] is not None or dims[1] is None:
            return None
        return _one_look_up(problem, run, size, operands[0], jnp.moveaxis(operands[1], dims[1], 0))
    tables = {0, len(operands) - 3} if step is Step.CENTRED_TOTAL else {0}
    if not (
        problem.gathers
        and step in (Step.TOTAL, Step.DOT, Step.SUMMARY, Step.CENTRED_TOTAL)
        and all(dims[at] is None for at in tables)
        and operands[0].ndim == -problem.position
    ):
        return None

    def batched(at: int) -> Array:
        x, dim = operands[at], dims[at]
        return jnp.broadcast_to(x, (size, *x.shape)) if dim is None else jnp.moveaxis(x, dim, 0)

    grouping, rows, examples = batched(1), batched(2), axiswise.positions(size, -2, 2)
    is_present = membership.present(problem, grouping)
    if problem.by_offsets:
        # Offsets cannot leave a gap between groups. So once the examples are joined, the elements
        # between one example's last group and the next example's first fall into that last group.
        # Their rows are set to -1, so that they still count as padding.
        starts = membership.clamped(grouping, problem.elements)[:, :-1]
        starts += examples * problem.elements
        grouping = axiswise.pad(starts.ravel(), -1, 0, 1, size * problem.elements)
        rows = jnp.where(is_present, rows, -1)
    else:
        grouping = jnp.where(is_present, grouping + examples * problem.groups, -1).ravel()
    one = dataclasses.replace(
        problem, elements=size * problem.elements, groups=size * problem.groups
    )
    others = (
        operands[at] if at in tables else lax.collapse(batched(at), 0, 2)
        for at in range(3, len(operands))
    )
    results = run(step, one, operands[0], grouping, rows.ravel(), *others)
    each = problem.elements if step is Step.DOT else problem.groups
    results = [y.reshape(size, each, *y.shape[1:]) for y in results]
    # A summary's integers are winners, which must count from their own example's first element.
    if step is Step.SUMMARY:
        first = axiswise.with_trailing_axes(examples, results[0].ndim) * problem.elements
        return [jnp.where(y < 0, -1, y - first) if y.dtype == jnp.int32 else y for y in results]
    return results
