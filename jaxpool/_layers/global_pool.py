"""The layer that pools whole axes."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import Generic, Literal, overload

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core.types import Implementation, Ints, Values
from jaxpool._layers.base import AnyModeLayer, WithIndices
from jaxpool._ops.global_pool import global_pool
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes


@dataclasses.dataclass(eq=False, repr=False)
class GlobalPool(AnyModeLayer, Generic[WithIndices]):
    """The arguments of `jaxpool.global_pool`."""

    mode: str | Modes = "mean"
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False
    empty: float | None = None
    dtype: DTypeLike | None = None
    implementation: Implementation = None
    return_indices: WithIndices = False  # type: ignore[assignment]

    _function = staticmethod(global_pool)

    def _check(self) -> None:
        self._options(Over.AXES)

    @overload
    def __call__(
        self: GlobalPool[Literal[False]],
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: GlobalPool[Literal[True]],
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self, inputs: Values, *, mask: Values | None = None, weights: Values | None = None
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self, inputs: Values, *, mask: Values | None = None, weights: Values | None = None
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, mask=mask, weights=weights)
