"""Padded sequences as what they are: one whole axis, with a mask.

So `sequence_pool` runs the very kernels that `global_pool` does. The values stay where they lie,
whichever axis holds the sequence, and a mask or weights keep the shape that they came in.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, masks, sharding
from jaxpool._core.compiling import Scalar
from jaxpool._core.geometry import resized, whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Results
from jaxpool._kernels.common.problem import Run
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._rows import execute
from jaxpool._rows.elements import Elements
from jaxpool._statistics import table
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Options


def suits(given: Elements, chosen: Options) -> bool:
    """Whether this call can run as a masked whole axis. Look-ups in a table need the kernels of
    rows, as do "first" and "last", which those read without a pass over every element.
    """
    takes_an_end = any(mode.method in (Reduction.FIRST, Reduction.LAST) for mode in chosen.modes)
    return given.rows is None and not takes_an_end


def _spanning(given: Elements, x: Array, position: int) -> Elements:
    """Gives the mask, weights and scores the rank of `x`, and its size along the sequence axis."""

    def fitted(name: str, array: Array | None) -> Array | None:
        if array is None:
            return None
        array = masks.aligned(name, array, x.shape, [position])
        return jnp.broadcast_to(array, resized(array.shape, {position: x.shape[position]}))

    return Elements(*map(fitted, given._fields, given))


def pool_masked_axis(
    x: Array,
    axis: int,
    lengths: Array | None,
    given: Elements,
    empty: Scalar | None,
    chosen: Options,
) -> Results:
    """Pools the sequences along `axis`. Any `lengths` have the first axes of `x`, without
    `axis`.
    """
    position = axis - x.ndim
    given = _spanning(given, x, position)
    if lengths is not None:
        ends = axiswise.with_trailing_axes(jnp.expand_dims(lengths, axis), x.ndim)
        given = given._replace(mask=axiswise.positions(x.shape[axis], position, x.ndim) < ends)
    # A `Plan` must have a mode, but this "sum" is never computed. The plan only describes the
    # groups, to which each mode in `chosen` is then applied.
    plan = Plan(table.named("sum", Over.AXES), (whole_axis(position, x.shape[axis]),))

    def arrange(run: Run, x: Array, _: None, rows: None, mask: Array | None) -> WindowGroups:
        return WindowGroups(run, plan, x.ndim, mask)

    run = execute.checked(arrange, x, position, 1, given, chosen)
    split = [None if at == axis else entry for at, entry in enumerate(sharding.entries(x))]
    pooled = sharding.pooling(run, x, None, given, empty, pooled=[position], result=split)
    return jax.tree.map(lambda y: lax.squeeze(y, [axis]), pooled)
