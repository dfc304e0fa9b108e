"""The layer that puts pooled values back."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY

from jax import Array

from jaxpool._core import checks
from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._layers.base import Layer, check_output_shape
from jaxpool._ops import unpool


@dataclasses.dataclass(eq=False, repr=False)
class MaxUnpool(Layer):
    """The arguments of `jaxpool.max_unpool`."""

    output_shape: Ints | None = None
    _: KW_ONLY
    axes: Ints | None = None
    implementation: Implementation = None

    _function = staticmethod(unpool.max_unpool)

    def _check(self) -> None:
        if self.output_shape is not None:
            check_output_shape(self.output_shape, self.axes, checks.MAX_INDEX)

    def __call__(
        self, values: Values, indices: IntArray, output_shape: Ints | None = None
    ) -> Array:
        sizes = self.output_shape if output_shape is None else output_shape
        if sizes is None:
            raise ValueError("`output_shape` is missing. Pass it to MaxUnpool, or to its call.")
        return self._run(values, indices, output_shape=sizes)
