"""Layers whose result has a given size."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxpool._core.checks import Implementation, Ints
from jaxpool._layers.base import Layer, check_sizes
from jaxpool._ops import adaptive


@dataclasses.dataclass(eq=False, repr=False)
class _Adaptive(Layer):
    output_shape: adaptive.Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _check(self) -> None:
        check_sizes("output_shape", self.output_shape, self.axes)

    def __call__(self, inputs: ArrayLike) -> Any:
        return self._run(inputs)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveAvgPool(_Adaptive):
    """`jaxpool.adaptive_avg_pool` as a layer. Call it as `layer(inputs)`."""

    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_avg_pool)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveMaxPool(_Adaptive):
    """`jaxpool.adaptive_max_pool` as a layer. Call it as `layer(inputs)`."""

    return_indices: bool = False
    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_max_pool)


@dataclasses.dataclass(eq=False, repr=False)
class PyramidPool(Layer):
    """`jaxpool.pyramid_pool` as a layer. Call it as `layer(inputs)`."""

    levels: Sequence[Ints] = (1, 2, 4)
    mode: str = "max"
    _: KW_ONLY
    axes: Ints | None = None
    bins: str = "adaptive"
    implementation: Implementation = None

    _function = staticmethod(adaptive.pyramid_pool)

    def _check(self) -> None:
        adaptive.check_pyramid(self.levels, self.mode, self.bins)

    def __call__(self, inputs: ArrayLike) -> Array:
        return self._run(inputs)
