"""Calls the C++ kernels for the bins of boxes.

The positions of the samples are computed in JAX, by `samples.py`, and passed as tables. So the C++
and the portable kernels cannot round a box's edges differently. The C++ always pools three axes, so
a problem with fewer gets leading axes of size 1.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._kernels.boxes import pixels as table
from jaxpool._kernels.boxes import samples as sampling
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.boxes.samples import Samples
from jaxpool._kernels.common.problem import Results, Step
from jaxpool._kernels.native import calls
from jaxpool._kernels.native.calls import Attributes, integers

_AXES = ("depth", "height", "width")


def _by_axis(values: Sequence[int], missing: int = 1) -> Attributes:
    padded = [missing] * (len(_AXES) - len(values)) + list(values)
    return integers(**dict(zip(_AXES, padded, strict=True)))


def _fields(samples: Samples) -> Array:
    """Stacks the fields of `samples` in the order of `Samples` in the C++."""
    rate, rate_step = samples.rates or (1, 0)
    weights = samples.weight * rate, samples.weight * rate_step
    return jnp.stack([samples.first, samples.spacing, *weights], -1)


def _tables(problem: Boxes, spans: Array, maps: Array) -> tuple[Array, Array]:
    """Returns the two tables that the C++ reads: where each bin's samples lie, and their number. A
    box's row lists its bins along the depth, then the height, then the width.
    """
    located = sampling.locate(problem, spans.reshape(maps.size, -1), maps.ravel())
    shape = maps.size, len(_AXES) - problem.rank
    unit = jnp.broadcast_to(np.array([0, 1, 1, 0], located[0].first.dtype), (*shape, 4))
    counts = [jnp.ones(shape, jnp.int32), *(samples.number for samples in located)]
    fields = jnp.concatenate([unit, *map(_fields, located)], 1)
    return fields.astype(spans.dtype), jnp.concatenate(counts, 1)


def _attributes(problem: Boxes, batch: int, channels: int) -> Attributes:
    sloped = {column % problem.rank for column in problem.slopes}
    return {
        **integers(batch=batch, images=problem.images, boxes=problem.boxes, channels=channels),
        "position_sensitive": np.bool_(problem.position_sensitive),
        "bins": _by_axis(problem.bins),
        "slopes": _by_axis([axis in sloped for axis in range(problem.rank)], missing=0),
        **{f"level{at}": _by_axis(size) for at, size in enumerate(problem.levels)},
    }


def call(step: Step, problem: Boxes, *operands: Array) -> Results:
    *data, spans, maps = operands
    grouping, batch = (*_tables(problem, spans, maps), maps), math.prod(maps.shape[:-1])
    if step.is_backward:
        attributes = _attributes(problem, batch, data[0].shape[-1])
        gradients = calls.call("boxes", attributes, step, problem, *data, *grouping)
        return jax.tree.map(functools.partial(table.ungroup, problem), gradients)
    first, *others = (table.group_by_bin(problem, level) for level in data)
    attributes = _attributes(problem, batch, first.shape[-1] // problem.channel_groups)
    return calls.call("boxes", attributes, step, problem, first, *grouping, *others)
