"""The layer that pools rows of a learned table, which `jaxpool.nnx` and `jaxpool.linen` create."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._layers.base import Layer
from jaxpool._layers.learned import check_float_dtypes
from jaxpool._rows import arguments
from jaxpool._rows.elements import Common
from jaxpool._rows.functions import ragged_pool, sequence_pool
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over

# The default initialiser of Flax's `Embed`.
_NORMAL = jax.nn.initializers.variance_scaling(1.0, "fan_in", "normal", out_axis=0)


@dataclasses.dataclass(eq=False, repr=False)
class EmbeddingBag(Layer):
    """The shape, dtype and initialiser of the table, and how its rows are pooled."""

    num_embeddings: int
    features: int
    mode: str = "mean"
    _: KW_ONLY
    empty: float | None = None
    embedding_init: Callable[..., Array] = _NORMAL
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    implementation: Implementation = None

    _function = staticmethod(ragged_pool)

    def _check(self) -> None:
        check_float_dtypes(self.dtype, self.param_dtype)
        if options.checked(Over.ROWS, self.mode).is_tuple:
            raise ValueError(f"`mode` must be one name, got {self.mode!r}. Use `RaggedPool`.")
        self._shape()

    def _shape(self) -> tuple[int, int]:
        count = checks.integer("num_embeddings", self.num_embeddings, 1, checks.MAX_INDEX)
        return count, checks.integer("features", self.features)

    def _pool(
        self,
        table: Array,
        rows: IntArray,
        offsets: IntArray | None,
        lengths: IntArray | None,
        mask: Values | None,
        weights: Values | None,
        scores: Values | None,
    ) -> Array:
        # The mode is passed as a tuple of one, since with a tuple the pooling functions accept a
        # `dtype` for every mode. They cast only the result to it, and never the whole table.
        mode = (self.mode,)
        common = Common(
            rows=rows,
            mask=mask,
            weights=weights,
            scores=scores,
            empty=self.empty,
            dtype=self.dtype,
            implementation=self.implementation,
        )
        if offsets is None:
            return sequence_pool(table, mode, lengths=lengths, **common)[0]
        if lengths is not None:
            raise ValueError("Both `offsets` and `lengths` were given. Pass one.")
        if arguments.offsets(offsets).array.ndim != 1:
            raise ValueError("`offsets` must have one axis. For a batch of them, use `jax.vmap`.")
        return ragged_pool(table, offsets, mode, **common)[0]
