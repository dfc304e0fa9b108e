"""The layer of fractional max pooling."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Generic

import numpy as np
from jax import Array

from jaxpool._core.types import Ints, Values
from jaxpool._layers.base import Layer, WithIndices
from jaxpool._ops.fractional import check_sizes, fractional_max_pool


@dataclasses.dataclass(eq=False, repr=False)
class FractionalMaxPool(Layer, Generic[WithIndices]):
    """The arguments of `jaxpool.fractional_max_pool`, and those of Flax's `Dropout` for its key."""

    window_shape: Ints
    output_shape: Ints
    _: KW_ONLY
    return_indices: WithIndices = False  # type: ignore[assignment]
    axes: Ints | None = None
    deterministic: bool | None = None
    rng_collection: str = "dropout"

    _function = staticmethod(fractional_max_pool)

    def _check(self) -> None:
        check_sizes(self.window_shape, self.output_shape, self.axes)

    def _pool(self, inputs: Values, key: Array | None) -> Any:
        """Pools with `key`. Without one, every random sample is 0.5, so that the result is
        deterministic.
        """
        if key is not None:
            return self._run(inputs, key=key)
        rank = len(check_sizes(self.window_shape, self.output_shape, self.axes))
        return self._run(inputs, samples=np.full(rank, 0.5, np.float32))
