"""Paddle's `sequence_pool`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._rows.functions import ragged_pool
from jaxpool.interop._fields import Fields
from jaxpool.interop._sources import Description, from_json

Level = Sequence[int] | np.ndarray | Array
Pooled = tuple[Array, list[Level], Array | None]

_MODES = ("average", "sum", "sqrt", "max", "first", "last")
# Attributes that Paddle and its graph optimisers write on every operator. They are ignored.
_UNUSED = (
    "is_test",
    "op_role",
    "op_role_var",
    "op_namescope",
    "op_callstack",
    "op_device",
    "with_quant_attr",
    "skip_quant",
    "out_threshold",
    "use_mkldnn",
    "use_onednn",
    "use_cudnn",
    "stop_gradient",
    "struct_name",
)


def from_paddle(attributes: Description) -> Callable[[ArrayLike, Sequence[Level]], Pooled]:
    """Paddle's `sequence_pool`, as `f(x, lod) -> (output, output_lod, max_index)`.

    A `lod` is a list of levels of offsets. The last level is pooled, and the others stay on the
    output. `max_index` is None but for MAX.

    Examples:
        >>> pool = from_paddle({"pooltype": "MAX", "pad_value": 0.0})
        >>> output, lod, rows = pool(jnp.array([1.0, 3.0, 2.0]), [[0, 2], [0, 2, 3]])
        >>> output.tolist(), lod, rows.tolist()
        ([3.0, 2.0], [[0, 2]], [1, 2])
    """
    fields = Fields(
        "Paddle", from_json(attributes, "JSON of Paddle's attributes"), nested=["attrs"]
    )
    fields.choice("type", {"sequence_pool": None}, "sequence_pool")
    mode = fields.choice("pooltype", {mode.upper(): mode for mode in _MODES}, "AVERAGE")
    empty = fields.number("pad_value", 0.0)
    fields.finish(*_UNUSED)

    def pool_sequences(x: ArrayLike, lod: Sequence[Level]) -> Pooled:
        if not checks.is_sequence(lod) or len(lod) == 0 or not all(map(checks.is_sequence, lod)):
            raise ValueError(f"`lod` must be a list of levels, such as [[0, 2, 5]], got {lod!r}.")
        for outer, inner in itertools.pairwise(lod):
            host = checks.concrete(outer)
            if host is not None and host[-1:].tolist() != [len(inner) - 1]:
                raise ValueError(
                    f"The `lod` level {host.tolist()} must end at {len(inner) - 1}, the next "
                    "level's number of sequences. Pass offsets, not lengths."
                )
        if mode != "max":
            return ragged_pool(x, lod[-1], mode, empty=empty), list(lod[:-1]), None
        output, max_index = ragged_pool(x, lod[-1], mode, empty=empty, return_indices=True)
        return output, list(lod[:-1]), max_index

    return pool_sequences
