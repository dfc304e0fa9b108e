"""The layers for any statistic of windows, and for anti-aliasing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Generic, Literal, overload

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core.settings import DEFAULTS
from jaxpool._core.types import (
    Boundaries,
    CeilMode,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Values,
)
from jaxpool._layers.base import AnyModeLayer, Layer, WithIndices
from jaxpool._ops import blur
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes
from jaxpool._window.any_mode import window_pool
from jaxpool._window.spec import PoolSpec


@dataclasses.dataclass(eq=False, repr=False)
class WindowPool(AnyModeLayer, Generic[WithIndices]):
    """The arguments of `jaxpool.window_pool`."""

    mode: str | Modes
    window_shape: Ints | None
    strides: Ints | None = None
    padding: Padding = "VALID"
    _: KW_ONLY
    footprint: Values | None = None
    boundary: Boundaries = None
    return_indices: WithIndices = False  # type: ignore[assignment]
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    count_include_pad: bool | Sequence[bool] = False
    divisor: float | None = None
    dtype: DTypeLike | None = None
    implementation: Implementation = None

    _function = staticmethod(window_pool)

    def _check(self) -> None:
        chosen = self._options(Over.WINDOWS, dtype=None)
        # The `PoolSpec` is built only to check the arguments. It takes one mode, so "mean" stands
        # in for a tuple of modes, as in `window_pool`: a mean accepts every argument about the
        # windows that any other mode does.
        several: dict[str, Any] = {"mode": "mean", **vars(DEFAULTS)} if chosen.is_tuple else {}
        PoolSpec(**self._arguments(PoolSpec) | several)

    @overload
    def __call__(
        self: WindowPool[Literal[False]],
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
        lengths: IntArray | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: WindowPool[Literal[True]],
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
        lengths: IntArray | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
        lengths: IntArray | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
        lengths: IntArray | None = None,
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, mask=mask, weights=weights, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False)
class BlurPool(Layer):
    """The arguments of `jaxpool.blur_pool`."""

    window_shape: Ints = (3, 3)
    strides: Ints = 2
    _: KW_ONLY
    boundary: Boundaries = "reflect"
    axes: Ints | None = None
    implementation: Implementation = None

    _function = staticmethod(blur.blur_pool)

    def _check(self) -> None:
        blur.blur_spec(**self._arguments(blur.blur_spec))

    def __call__(self, inputs: Values, *, mask: Values | None = None) -> Array:
        return self._run(inputs, mask=mask)
