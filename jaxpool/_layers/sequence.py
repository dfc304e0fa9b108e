"""The layer that pools padded sequences."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Generic, Literal, overload

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._layers.base import Layer, WithIndices
from jaxpool._sequence.options import options
from jaxpool._sequence.functions import sequence_pool


@dataclasses.dataclass(eq=False, repr=False)
class SequencePool(Layer, Generic[WithIndices]):
    """The arguments of `jaxpool.sequence_pool`."""

    mode: str = "mean"
    _: KW_ONLY
    axis: int = -2
    empty: float = 0.0
    return_indices: WithIndices = False  # type: ignore[assignment]
    dtype: DTypeLike | None = None
    implementation: Implementation = None

    _function = staticmethod(sequence_pool)

    def _check(self) -> None:
        checks.integer("axis", self.axis, -64, 63)
        options(self.mode, self.return_indices, self.dtype)

    @overload
    def __call__(
        self: "SequencePool[Literal[False]]",
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: "SequencePool[Literal[True]]",
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, lengths=lengths, mask=mask, weights=weights)
