"""The layer that pools an array split across devices."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Generic, Literal, overload

from jax import Array
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jax.typing import ArrayLike

from jaxpool._layers.base import Layer, WithIndices
from jaxpool._sharded.functions import sharded_pool
from jaxpool._sharded.padded import PaddedArray
from jaxpool._sharded.split import split
from jaxpool._window.spec import PoolSpec, require_spec

_Input = ArrayLike | PaddedArray
_Output = Array | PaddedArray


@dataclasses.dataclass(eq=False, repr=False)
class ShardedPool(Layer, Generic[WithIndices]):
    """The arguments of `jaxpool.sharded_pool`."""

    spec: PoolSpec
    _: KW_ONLY
    mesh: Mesh | AbstractMesh | None = None
    partition: PartitionSpec | Sequence[str | Sequence[str] | None] | None = None
    return_indices: WithIndices = False  # type: ignore[assignment]
    padded: bool | None = None

    _function = staticmethod(sharded_pool)

    def _check(self) -> None:
        require_spec(self.spec)
        if self.mesh is not None and self.partition is not None:
            split((1,) * len(self.partition), self.mesh.shape, self.partition)

    @overload
    def __call__(
        self: ShardedPool[Literal[False]],
        inputs: _Input,
        *,
        mask: _Input | None = None,
        weights: _Input | None = None,
    ) -> _Output: ...
    @overload
    def __call__(
        self: ShardedPool[Literal[True]],
        inputs: _Input,
        *,
        mask: _Input | None = None,
        weights: _Input | None = None,
    ) -> tuple[_Output, _Output]: ...
    @overload
    def __call__(
        self, inputs: _Input, *, mask: _Input | None = None, weights: _Input | None = None
    ) -> _Output | tuple[_Output, _Output]: ...
    def __call__(
        self, inputs: _Input, *, mask: _Input | None = None, weights: _Input | None = None
    ) -> _Output | tuple[_Output, _Output]:
        return self._run(inputs, mask=mask, weights=weights)
