"""The layer that pools whole axes."""

import dataclasses
from dataclasses import KW_ONLY

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import dtypes, modes
from jaxpool._core.types import Implementation, Ints, Values
from jaxpool._layers.base import Layer
from jaxpool._ops.global_pool import global_pool


@dataclasses.dataclass(eq=False, repr=False)
class GlobalPool(Layer):
    """The arguments of `jaxpool.global_pool`."""

    mode: str = "mean"
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False
    empty: float | None = None
    dtype: DTypeLike | None = None
    implementation: Implementation = None

    _function = staticmethod(global_pool)

    def _check(self) -> None:
        modes.named(self.mode, modes.Over.AXES)
        dtypes.requested(self.dtype)

    def __call__(self, inputs: Values, *, mask: Values | None = None) -> Array:
        return self._run(inputs, mask=mask)
