"""Windows for jax2onnx, from the few operations that it exports with a symbolic batch."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.geometry import Axis
from jaxpool._kernels import divisors
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.reference.windows import ReferenceWindows


def _tap(x: Array, axis: Axis, offset: int, fill: np.ndarray) -> Array:
    at = axis.start(np.arange(axis.out, dtype=np.int32)) + offset
    taken = jnp.take(x, at.clip(0, axis.size - 1), axis=x.ndim + axis.position)
    inside = (at >= 0) & (at < axis.stop)
    if inside.all():
        return taken
    shape = [axis.out if at == axis.position else 1 for at in range(-x.ndim, 0)]
    return jnp.where(inside.reshape(shape), taken, fill)


def _fold(
    problem: Windows, x: Array, fill: np.ndarray, combine: Callable[[Array, Array], Array]
) -> Array:
    for axis in problem.axes:
        offsets = range(0, axis.extent, axis.dilation)
        x = functools.reduce(combine, [_tap(x, axis, offset, fill) for offset in offsets])
    return x


class OnnxWindows(ReferenceWindows):
    description = "a gather for each tap, axis by axis"

    def total(self, problem: Windows, x: Array) -> Array:
        x = x.astype(dtypes.accumulator(x.dtype))
        return divisors.finish_total(problem, _fold(problem, x, np.zeros((), x.dtype), lax.add))

    def extreme(self, problem: Windows, x: Array) -> Array:
        return _fold(problem, x, problem.identity, lax.max if problem.largest else lax.min)
