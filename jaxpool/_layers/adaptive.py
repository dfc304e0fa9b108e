"""Layers whose result has a given size."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Generic, Literal, overload

from jax import Array

from jaxpool._core.types import Implementation, IntArray, Ints, OutputSizes, Values
from jaxpool._layers.base import Layer, WithIndices, check_output_shape
from jaxpool._ops import adaptive, pyramid


@dataclasses.dataclass(eq=False, repr=False)
class _Adaptive(Layer):
    output_shape: OutputSizes
    _: KW_ONLY
    axes: Ints | None = None
    empty: float | None = None

    def _check(self) -> None:
        check_output_shape(self.output_shape, self.axes)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveAvgPool(_Adaptive):
    """The arguments of `jaxpool.adaptive_avg_pool`."""

    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_avg_pool)

    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array:
        return self._run(inputs, mask=mask, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveMaxPool(_Adaptive, Generic[WithIndices]):
    """The arguments of `jaxpool.adaptive_max_pool`."""

    return_indices: WithIndices = False  # type: ignore[assignment]
    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_max_pool)

    @overload
    def __call__(
        self: AdaptiveMaxPool[Literal[False]],
        inputs: Values,
        *,
        mask: Values | None = None,
        lengths: IntArray | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: AdaptiveMaxPool[Literal[True]],
        inputs: Values,
        *,
        mask: Values | None = None,
        lengths: IntArray | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, mask=mask, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False)
class PyramidPool(Layer):
    """The arguments of `jaxpool.pyramid_pool`."""

    levels: Sequence[Ints] = (1, 2, 4)
    mode: str = "max"
    _: KW_ONLY
    axes: Ints | None = None
    bins: str = "adaptive"
    implementation: Implementation = None

    _function = staticmethod(pyramid.pyramid_pool)

    def _check(self) -> None:
        pyramid.check_pyramid(self.levels, self.mode, self.bins)

    def __call__(self, inputs: Values, *, mask: Values | None = None) -> Array:
        return self._run(inputs, mask=mask)
