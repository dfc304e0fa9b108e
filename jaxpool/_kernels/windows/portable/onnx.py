"""Windows for jax2onnx, from the few operations that it exports with a symbolic batch.

A sum or an extreme takes one axis at a time, and combines one array for each tap along it. The
other steps, such as finding winners, are inherited unchanged from the reference kernels.

`../table.py` sends only windows of static size here, and no whole axes. Those with a footprint or a
binomial filter go to `runs.py` or `listed_taps.py`, as they do outside jax2onnx.
"""

import functools
from collections.abc import Callable, Sequence

from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import dtypes
from jaxpool._kernels.windows.parts import divisors, taps
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.problem import Windows


def _by_axis(
    problem: Windows, x: Array, fill: ArrayLike, combine: Callable[[Sequence[Array]], Array]
) -> Array:
    for axis in problem.axes:
        x = combine(taps.each(x, [axis], fill))
    return x


class OnnxWindows(ReferenceWindows):
    description = "a gather for each tap, axis by axis"

    def total(self, problem: Windows, x: Array) -> Array:
        x, add = x.astype(dtypes.accumulator(x.dtype)), functools.partial(functools.reduce, lax.add)
        return divisors.finish_total(problem, _by_axis(problem, x, 0, add))

    def extreme(self, problem: Windows, x: Array) -> Array:
        best = functools.partial(functools.reduce, lax.max if problem.largest else lax.min)
        return _by_axis(problem, x, problem.identity, best)
