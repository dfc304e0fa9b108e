"""The layer that pools whole axes."""

import dataclasses
from dataclasses import KW_ONLY

from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.checks import Implementation, Ints
from jaxpool._layers.base import Layer
from jaxpool._ops.global_pool import MODES, global_pool


@dataclasses.dataclass(eq=False, repr=False)
class GlobalPool(Layer):
    """The arguments of `jaxpool.global_pool`."""

    mode: str = "mean"
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(global_pool)

    def _check(self) -> None:
        checks.choice("mode", self.mode, MODES)

    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return self._run(inputs, mask=mask)
