"""The layer that pools padded sequences."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.checks import Implementation, IntArray
from jaxpool._layers.base import Layer
from jaxpool._sequence import execute as rows
from jaxpool._sequence.functions import sequence_pool


@dataclasses.dataclass(eq=False, repr=False)
class SequencePool(Layer):
    """`jaxpool.sequence_pool` as a layer. Its call takes `lengths` or `mask`, and `weights`."""

    mode: str = "mean"
    _: KW_ONLY
    axis: int = -2
    empty: float = 0.0
    return_indices: bool = False
    implementation: Implementation = None

    _function = staticmethod(sequence_pool)

    def _check(self) -> None:
        checks.integer("axis", self.axis, -64, 63)
        rows.check_mode(self.mode, self.return_indices)

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Any:
        return self._run(inputs, lengths=lengths, mask=mask, weights=weights)
