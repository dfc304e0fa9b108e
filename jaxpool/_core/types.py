"""The types of the public arguments."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jax.typing import ArrayLike

Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = int | np.integer | Sequence[int] | np.ndarray
OutputSizes: TypeAlias = Ints | Sequence[int | None]
Padding: TypeAlias = str | Ints | Sequence[int | Sequence[int]]
CeilMode: TypeAlias = bool | Literal["keep"]
CountPadding: TypeAlias = bool | Sequence[bool] | None
Boundary: TypeAlias = Literal["wrap", "reflect", "symmetric", "edge"]
Boundaries: TypeAlias = str | Sequence[str | None] | None

# An array, or lists of numbers nested up to four deep. The alias is not recursive, since a type
# checker would then accept a string as a sequence of itself.
_Row: TypeAlias = ArrayLike | Sequence[ArrayLike]
Values: TypeAlias = _Row | Sequence[_Row | Sequence[_Row | Sequence[_Row]]]
IntArray: TypeAlias = Values
WithIndices: TypeAlias = tuple[Array, Array]
Pooled: TypeAlias = Array | WithIndices
# One result, or for a tuple of modes a tuple of them.
Results: TypeAlias = Pooled | tuple[Array, ...] | tuple[WithIndices, ...]

AnyMesh: TypeAlias = Mesh | AbstractMesh
Partition: TypeAlias = PartitionSpec | Sequence[str | tuple[str, ...] | None]

ImplementationName: TypeAlias = Literal[
    "native", "xla", "reference", "xla:cpu", "xla:gpu", "xla:tpu"
]
Implementation: TypeAlias = ImplementationName | None
