"""Meshes of the 8 CPU devices, and what programs on them hold."""

import functools
import math
import re

import jax
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from support.conformance import pick

extended = functools.partial(pytest.param, marks=pytest.mark.extended)
each_kind = pytest.mark.parametrize(
    "kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"]
)


def seeds(default, total):
    return pytest.mark.parametrize("seed", [*range(default), *map(extended, range(default, total))])


def make_mesh(*sizes, kind=AxisType.Auto):
    return jax.make_mesh(sizes, tuple("abc")[: len(sizes)], (kind,) * len(sizes))


def random_split(rng, ndim, pooled):
    """Mesh axes mostly land on pooled axes, sometimes several on one, in any order."""
    mesh = make_mesh(
        *pick(rng, [(8,), (3,), (2, 4), (4, 2), (2, 2, 2)]), kind=pick(rng, list(AxisType)[:2])
    )
    entries = [()] * ndim
    for name in rng.permutation(mesh.axis_names):
        entries[pick(rng, [*pooled, *pooled, *range(ndim)])] += (str(name),)
    return {"mesh": mesh, "partition": P(*(entry or None for entry in entries))}


def largest_buffer(program):
    shapes = re.findall(r"\b(?:f32|s32|u8|pred)\[([\d,]+)\]", program)
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)
