"""A global pooling whose file does not say how many axes it has."""

from collections.abc import Sequence
from typing import Any

from jaxpool._core import checks
from jaxpool._core.types import Values
from jaxpool._window.spec import PoolSpec


class AnyRankSpec(PoolSpec):
    """A global pooling over those of its `axes` that the input has. A plain `PoolSpec` that is made
    from its dict needs the input to have them all.
    """

    def at_rank(self, ndim: int) -> PoolSpec:
        present = [axis for axis in self.axes or () if axis < ndim]
        return PoolSpec(self.mode, None, axes=present or self.axes)

    def __call__(self, inputs: Values, **options: Any) -> Any:
        x = checks.array("inputs", inputs)
        return self.at_rank(x.ndim)(x, **options)

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return self.at_rank(len(input_shape)).output_shape(input_shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PoolSpec) and self.to_dict() == other.to_dict()

    __hash__ = PoolSpec.__hash__

    def __reduce__(self) -> tuple:
        return AnyRankSpec.from_dict, (self.to_dict(),)
