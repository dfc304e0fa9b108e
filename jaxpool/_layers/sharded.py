"""The layer that pools an array split across devices."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any

from jaxpool._layers.base import Layer
from jaxpool._sharded.functions import sharded_pool
from jaxpool._sharded.split import split
from jaxpool._window.spec import PoolSpec, require_spec


@dataclasses.dataclass(eq=False, repr=False)
class ShardedPool(Layer):
    """`jaxpool.sharded_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    spec: PoolSpec
    _: KW_ONLY
    mesh: Any = None
    partition: Any = None
    return_indices: bool = False
    padded: bool | None = None

    _function = staticmethod(sharded_pool)

    def _check(self) -> None:
        require_spec(self.spec)
        if self.mesh is not None and self.partition is not None:
            split((1,) * len(self.partition), self.mesh.shape, self.partition)

    def __call__(self, inputs: Any, *, mask: Any = None) -> Any:
        return self._run(inputs, mask=mask)
