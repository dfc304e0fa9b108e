"""Applies modes to groups of rows."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import axiswise, checks, dtypes, formulas, modes, pooling, sharding
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Reduction
from jaxpool._core.modes import Mode
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._sequence.row_groups import Grouping, RowGroups


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments that every sequence function has, checked."""

    mode: Mode
    indices: bool
    dtype: np.dtype | None
    implementation: Implementation


def options(
    mode: object,
    return_indices: object,
    dtype: DTypeLike | None = None,
    implementation: object = None,
) -> Options:
    found = modes.named(mode, modes.Over.ROWS)
    indices = modes.check_indices(found, modes.Over.ROWS, return_indices)
    return Options(found, indices, dtypes.requested(dtype), checks.implementation(implementation))


def pool(
    x: Array, grouping: Grouping, weights: Array | None, empty: Scalar, options: Options
) -> Array | WithIndices:
    """Pools the rows of `x`, which lie along the last axis of the grouping and the weights."""
    mode, position = options.mode, grouping.array.ndim - 1 - x.ndim
    natural = mode.result_dtype(x.dtype, weights is not None)
    dtype = natural if options.dtype is None else options.dtype
    shape = resized(x.shape, {position: grouping.groups})
    modes.check_dtypes(mode, x.dtype, dtype, weights)
    checks.indexable("The sequence axis", x.shape[position])
    checks.growth("num_segments", x.shape, shape)

    def run(
        x: Array, grouping: Grouping, weights: Array | None, empty: Scalar
    ) -> Array | WithIndices:
        if 0 in x.shape or 0 in shape:
            return pooling.pool_nothing(shape, dtype, empty, options.indices)
        if dtype != natural:
            is_sum = mode.method is Reduction.SUM and weights is None
            x = x.astype(dtypes.widened(x.dtype, dtype if is_sum else dtypes.working(dtype)))
        return pooling.pool(
            mode,
            RowGroups(grouping, x, options.implementation),
            x,
            dtype,
            None
            if isinstance(empty, Constant) and empty.value == 0
            else empty,  # the kernels leave 0 there
            options.indices,
            None if weights is None else axiswise.with_trailing_axes(weights, x.ndim),
        )

    split = list(sharding.entries(x))
    split[position] = None
    return sharding.pooling(run, x, grouping, weights, empty, pooled=[position], result=split)


def softmax(logits: Array, grouping: Grouping, implementation: Implementation) -> Array:
    dtype = dtypes.of_mean(logits.dtype)

    def run(x: Array, grouping: Grouping) -> Array:
        if 0 in x.shape or grouping.groups == 0:
            return jnp.zeros(x.shape, dtype)
        groups = RowGroups(grouping, x, implementation)
        return formulas.softmax(groups, x.astype(dtypes.working(dtype))).astype(dtype)

    rows = grouping.array.ndim - 1 - logits.ndim
    return sharding.pooling(run, logits, grouping, pooled=[rows], result=sharding.entries(logits))
