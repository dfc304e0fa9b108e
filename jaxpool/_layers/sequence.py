"""The layer that pools padded sequences."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Generic, Literal, overload

from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.checks import Implementation, IntArray
from jaxpool._layers.base import Layer, WithIndices
from jaxpool._sequence.execute import check_mode
from jaxpool._sequence.functions import sequence_pool


@dataclasses.dataclass(eq=False, repr=False)
class SequencePool(Layer, Generic[WithIndices]):
    """The arguments of `jaxpool.sequence_pool`."""

    mode: str = "mean"
    _: KW_ONLY
    axis: int = -2
    empty: float = 0.0
    return_indices: WithIndices = False  # type: ignore[assignment]
    implementation: Implementation = None

    _function = staticmethod(sequence_pool)

    def _check(self) -> None:
        checks.integer("axis", self.axis, -64, 63)
        check_mode(self.mode, self.return_indices)

    @overload
    def __call__(
        self: "SequencePool[Literal[False]]",
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: "SequencePool[Literal[True]]",
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, lengths=lengths, mask=mask, weights=weights)
