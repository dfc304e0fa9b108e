"""Layers that pool sliding windows."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import ClassVar, Generic, Literal, overload

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core.types import (
    Boundaries,
    CeilMode,
    CountPadding,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Values,
)
from jaxpool._layers.base import Layer, WithIndices
from jaxpool._ops.stochastic import stochastic_pool
from jaxpool._window import functions
from jaxpool._window.spec import PoolSpec


@dataclasses.dataclass(eq=False, repr=False)
class _Windowed(Layer):
    window_shape: Ints | None
    strides: Ints | None = None
    padding: Padding = "VALID"

    _mode: ClassVar[str] = "max"

    def _check(self) -> None:
        PoolSpec(self._mode, **self._arguments(PoolSpec))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MaxPool(_Windowed, Generic[WithIndices]):
    """The arguments of `jaxpool.max_pool`."""

    return_indices: WithIndices = False  # type: ignore[assignment]
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None
    boundary: Boundaries = None
    dtype: DTypeLike | None = None

    _function = staticmethod(functions.max_pool)

    @overload
    def __call__(
        self: MaxPool[Literal[False]],
        inputs: Values,
        *,
        mask: Values | None = None,
        lengths: IntArray | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: MaxPool[Literal[True]],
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


class MinPool(MaxPool[WithIndices]):
    """The arguments of `jaxpool.min_pool`."""

    _function = staticmethod(functions.min_pool)


@dataclasses.dataclass(eq=False, repr=False)
class AvgPool(_Windowed):
    """The arguments of `jaxpool.avg_pool`."""

    count_include_pad: CountPadding = None
    _: KW_ONLY
    divisor: float | None = None
    dtype: DTypeLike | None = None
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None
    boundary: Boundaries = None

    _function = staticmethod(functions.avg_pool)
    _mode = "mean"

    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array:
        return self._run(inputs, mask=mask, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SumPool(_Windowed):
    """The arguments of `jaxpool.sum_pool`."""

    dtype: DTypeLike | None = None
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None
    boundary: Boundaries = None

    _function = staticmethod(functions.sum_pool)
    _mode = "sum"

    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array:
        return self._run(inputs, mask=mask, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LpPool(_Windowed):
    """The arguments of `jaxpool.lp_pool`."""

    p: float = 2
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None
    boundary: Boundaries = None

    _function = staticmethod(functions.lp_pool)
    _mode = "lp"

    def __call__(
        self, inputs: Values, *, mask: Values | None = None, lengths: IntArray | None = None
    ) -> Array:
        return self._run(inputs, mask=mask, lengths=lengths)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StochasticPool(_Windowed, Generic[WithIndices]):
    """The arguments of `jaxpool.stochastic_pool`, and those of Flax's `Dropout` for its key."""

    return_indices: WithIndices = False  # type: ignore[assignment]
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    implementation: Implementation = None
    deterministic: bool | None = None
    rng_collection: str = "dropout"

    _function = staticmethod(stochastic_pool)
