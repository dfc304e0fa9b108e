"""The arguments and results of the sharded functions, each an array or a `PaddedArray`."""

from typing import TypeAlias, TypeVar

import jax
from jax import Array, lax

from jaxpool._core import checks, masks
from jaxpool._core.types import AnyMesh, Shape, Values
from jaxpool._kernels.windows.plan import Plan
from jaxpool._sharded.padded import PaddedArray
from jaxpool._sharded.split import Split

Sharded: TypeAlias = Values | PaddedArray
Either: TypeAlias = Array | PaddedArray
Same = TypeVar("Same", Array, PaddedArray)


def array(name: str, value: Sharded) -> Either:
    return value if isinstance(value, PaddedArray) else checks.array(name, value)


def _aligned(name: str, value: PaddedArray, shape: Shape, plan: Plan) -> PaddedArray:
    added = masks.added_axes(name, value.shape, shape, plan.positions)
    return PaddedArray(lax.expand_dims(value.data, added), value.split.expanded(added), value.mesh)


def _checked_mask(value: object) -> Array:
    """Checks a mask. Traced signed integers are kept, so that each device can look in them for the
    negative entries of an additive mask. Any other mask becomes booleans.
    """
    return checks.array("mask", value) if masks.may_be_additive(value) else masks.booleans(value)


def mask_array(value: object, shape: Shape, plan: Plan) -> Array | None:
    if value is None:
        return None
    return masks.aligned("mask", _checked_mask(value), shape, plan.positions)


def mask(value: Sharded | None, shape: Shape, plan: Plan) -> Either | None:
    if not isinstance(value, PaddedArray):
        return mask_array(value, shape, plan)
    return jax.tree.map(_checked_mask, _aligned("mask", value, shape, plan))


def weights(value: Sharded | None, shape: Shape, plan: Plan) -> Either | None:
    if not isinstance(value, PaddedArray):
        return masks.weights_for_axes(value, shape, plan.positions)
    return _aligned("weights", value, shape, plan)


def stays_padded(padded: bool | None, x: Either) -> bool:
    return isinstance(x, PaddedArray) if padded is None else checks.flag("padded", padded)


def finish(data: Array, how: Split, mesh: AnyMesh, padded: bool) -> Either:
    result = PaddedArray(data, how, mesh)
    return result if padded else result.unpad()
