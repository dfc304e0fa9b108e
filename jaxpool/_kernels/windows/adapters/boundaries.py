"""Boundaries such as "reflect", for kernels that know none.

The input is padded with the boundary's copies first, and the gradient of each copy is added back to
its element.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis, boundary_period, resized
from jaxpool._core.sizes import ceil_div
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Kernel, Kernels, Problem, Rerouting, Results, Step
from jaxpool._kernels.windows.problem import Windows


def _gathered(x: Array, axis: Axis, count: int) -> Array:
    """The first `count` positions of the axis with its boundary."""
    at = axis.source(lax.iota(jnp.int32, count) - axis.low)
    return jnp.take(x, at, axis.position, mode="clip")


def _extend_along(x: Array, axis: Axis) -> Array:
    if axis.boundary is None:
        return x
    if axis.is_symbolic:
        return _gathered(x, axis, axis.extended.size)
    # If the padding is at least as wide as the axis, the axis repeats within it, and `jnp.pad`
    # would make one slice for each repetition. So one period is gathered and then tiled. The
    # gradient of tiling is a plain sum, which stays accurate where a gather's scatter would drift.
    if max(axis.low, axis.high) >= axis.size and axis.boundary != "edge":
        period = boundary_period(axis.boundary, axis.size)
        repeats = [1] * x.ndim
        repeats[axis.position] = ceil_div(axis.extended.size, period)
        tiled = jnp.tile(_gathered(x, axis, period), repeats)
        return axiswise.resize(tiled, axis.position, axis.extended.size)
    widths = [(0, 0)] * x.ndim
    widths[axis.position] = max(axis.low, 0), max(axis.high, 0)
    x = jnp.pad(x, widths, axis.boundary)
    return axiswise.pad(x, axis.position, min(axis.low, 0), min(axis.high, 0), 0)


def extend(x: Array, axes: Sequence[Axis]) -> Array:
    """Returns `x` with the boundaries of `axes` written out. An axis along which `x` is broadcast
    is left as it is.
    """
    own = (axis for axis in axes if x.shape[axis.position] == axis.size)
    return functools.reduce(_extend_along, own, x)


def _inputs(step: Step) -> int:
    """Returns how many of a step's first operands need the boundary: the input, and any mask or
    weights.
    """
    return 0 if step.is_backward else 1 if step is Step.PICK else 2


def extended_shapes(step: Step, problem: Windows, shapes: Sequence[Shape]) -> list[Shape]:
    """Returns the shapes of the operands that `Extending` hands to its inner kernels."""

    def extended(shape: Shape) -> Shape:
        own = (axis for axis in problem.axes if shape[axis.position] == axis.size)
        return resized(shape, {axis.position: axis.extended.size for axis in own})

    return [*map(extended, shapes[: _inputs(step)]), *shapes[_inputs(step) :]]


def _forward(kernel: Kernel, inputs: int, problem: Windows, *operands: Array) -> Results:
    """Writes the boundary out in the first `inputs` operands, and runs `kernel` on them."""
    extended = (extend(operand, problem.axes) for operand in operands[:inputs])
    return kernel(problem.extended, *extended, *operands[inputs:])


def _backward(
    kernel: Kernel, inputs: int, problem: Windows, cotangent: Array, *operands: Array
) -> Results:
    wide = dataclasses.replace(problem.extended, dtype=dtypes.accumulator(problem.dtype))
    extended = (extend(operand, problem.axes) for operand in operands[:inputs])
    copies = kernel(wide, cotangent.astype(wide.dtype), *extended, *operands[inputs:])
    shape = jax.ShapeDtypeStruct(problem.input_shape(cotangent.shape), wide.dtype)
    (gradient,) = jax.linear_transpose(lambda x: extend(x, problem.axes), shape)(copies)
    return gradient.astype(problem.dtype)


@dataclasses.dataclass(frozen=True)
class Extending:
    kernels: Kernels  # the kernels that run on the padded copy

    @property
    def description(self) -> str:
        return f"{self.kernels.description}, on a padded copy"

    def kernel(self, step: Step) -> Kernel:
        adapted = _backward if step.is_backward else _forward
        return functools.partial(adapted, self.kernels.kernel(step), _inputs(step))

    def route_from_input(self, problem: Problem) -> Kernel | None:
        if not (isinstance(self.kernels, Rerouting) and isinstance(problem, Windows)):
            return None
        kernel = self.kernels.route_from_input(problem.extended)
        return kernel and functools.partial(_backward, kernel, 2)
