"""Layers that pool sliding windows."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from jax.typing import ArrayLike, DTypeLike

from jaxpool._core.checks import Implementation, Ints
from jaxpool._layers.base import Layer
from jaxpool._ops.stochastic import stochastic_pool
from jaxpool._window import functions
from jaxpool._window.spec import CeilMode, Padding, PoolSpec


@dataclasses.dataclass(eq=False, repr=False)
class _Windowed(Layer):
    window_shape: Ints | None
    strides: Ints | None = None
    padding: Padding = "VALID"

    _mode: ClassVar[str] = "max"

    def _check(self) -> None:
        PoolSpec(self._mode, **self._arguments(PoolSpec))

    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return self._run(inputs, mask=mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MaxPool(_Windowed):
    """`jaxpool.max_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    return_indices: bool = False
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.max_pool)


class MinPool(MaxPool):
    """`jaxpool.min_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    _function = staticmethod(functions.min_pool)


@dataclasses.dataclass(eq=False, repr=False)
class AvgPool(_Windowed):
    """`jaxpool.avg_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    count_include_pad: bool | Sequence[bool] = True
    _: KW_ONLY
    divisor: float | None = None
    dtype: DTypeLike | None = None
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.avg_pool)
    _mode = "mean"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LpPool(_Windowed):
    """`jaxpool.lp_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    p: float = 2
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.lp_pool)
    _mode = "lp"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StochasticPool(_Windowed):
    """`jaxpool.stochastic_pool` as a layer. If `deterministic`, it takes the weighted mean.

    It gets its keys as Flax's `Dropout` does, from the stream `rng_collection`.
    """

    return_indices: bool = False
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    implementation: Implementation = None
    deterministic: bool | None = None
    rng_collection: str = "dropout"

    _function = staticmethod(stochastic_pool)
