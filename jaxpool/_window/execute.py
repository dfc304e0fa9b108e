"""Pools an array over resolved axes: dtypes, masks, divisors, empty windows and indices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool import _primitives as autodiff
from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import Axis, pooled_shape
from jaxpool._core.sharding import staged
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.window_adapters import spanning
from jaxpool._window.integer_mean import exact_mean

# Up to here, dividing a sum of bytes in float32 rounds as exact arithmetic does.
_EXACT_BYTE_DIVISOR = 2**14


@dataclasses.dataclass(frozen=True)
class Reduction:
    """What to compute in each window of `axes`, which are in the array's order."""

    mode: str
    axes: tuple[Axis, ...]
    include_pad: tuple[bool, ...] = ()
    divisor: float | None = None
    p: float = 2
    dtype: str | None = None  # of a mean: a name, or "same"
    implementation: str | None = None

    @property
    def selects(self) -> bool:
        return self.mode in ("max", "min")

    @property
    def area(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @functools.cached_property
    def plain_program(self) -> Callable:
        return _program(self, False)

    def result_dtype(self, dtype: np.dtype) -> np.dtype:
        if self.selects:
            return dtype
        if self.mode == "sum":
            return dtypes.of_sum(dtype)
        if self.dtype == "same" and dtype != bool:
            return dtype
        return (
            dtypes.of_mean(dtype) if self.dtype in (None, "same") else dtypes.canonical(self.dtype)
        )

    def problem(self, dtype: np.dtype, plain: bool = True) -> Windows:
        """The kernel's part for inputs of `dtype`. A `plain` mean can divide in the kernel."""
        mode, result = self.mode, self.result_dtype(dtype)
        bytes_for_bool = np.dtype(np.uint8) if dtype == bool else dtype
        if mode == "lp":
            mode = {1: "sum", math.inf: "max"}.get(self.p, "lp")
            return Windows(mode=mode, dtype=dtypes.working(dtype), axes=self.axes)
        if mode != "mean":
            return Windows(mode=mode, dtype=bytes_for_bool, axes=self.axes)
        small = dtype.itemsize == 1 and max(self.area, self.divisor or 0) <= _EXACT_BYTE_DIVISOR
        if plain and result == dtype and (dtypes.is_inexact(dtype) or small):
            divide: Any = {"include_pad": self.include_pad, "divisor": self.divisor}
            return Windows(mode="mean", dtype=dtype, axes=self.axes, **divide)
        if dtypes.is_inexact(dtype):
            wide = max(dtypes.working(dtype), dtypes.working(result), key=lambda d: d.itemsize)
        elif dtypes.is_inexact(result) and self.area * 256**dtype.itemsize > checks.MAX_INDEX:
            wide = dtypes.working(result)
        else:
            wide = bytes_for_bool
        return Windows(mode="sum", dtype=wide, axes=self.axes)


@dataclasses.dataclass(frozen=True)
class Tile:
    """Says that an array is one device's piece of a larger one, with its borders already there."""

    axes: tuple[Axis, ...]  # of the piece
    origins: Sequence[Any]  # where its first outputs lie in the whole
    inside: Array | None  # which of its elements are in the whole


class LaidWindows:
    """The windows over one array: what is in them, and where they lie."""

    def __init__(self, reduction: Reduction, mask: Array | None, tile: Tile | None) -> None:
        self.whole, self.mask = reduction, mask
        self.local = dataclasses.replace(reduction, axes=tile.axes) if tile else reduction
        self.at = layout.output_positions(self.local.axes, tile.origins if tile else None)
        self.present = mask
        if tile and tile.inside is not None:
            self.present = tile.inside if mask is None else mask & tile.inside
        self.plain = self.present is None and tile is None

    def run(self, problem: Windows, *operands: Array, winner: bool = False) -> Any:
        return autodiff.pool(
            problem, *operands, implementation=self.whole.implementation, winner=winner
        )

    def zeroed(self, x: Array) -> Array:
        return x if self.present is None else jnp.where(self.present, x, jnp.zeros((), x.dtype))

    def counts(self) -> Array:
        if self.mask is None or self.present is None:
            return layout.counts(self.whole.axes, self.at)
        problem = Windows(mode="sum", dtype=np.dtype(np.uint8), axes=self.local.axes)
        return self.run(problem, spanning(self.present, problem))

    def divisors(self) -> Any:
        axes, include_pad = self.whole.axes, self.whole.include_pad
        if self.whole.divisor is not None:
            return self.whole.divisor
        counted = layout.counts(axes, self.at, include_pad)
        if self.mask is not None:
            present = self.counts()
            counted = layout.like(counted - layout.counts(axes, self.at), present) + present
        return jnp.maximum(counted, 1)


def _extreme(windows: LaidWindows, x: Array, indices: bool) -> tuple[Array, Array | None]:
    problem = windows.local.problem(x.dtype)
    mask = [] if windows.present is None else [windows.present]
    if not indices:
        return windows.run(problem, x.astype(problem.dtype), *mask).astype(x.dtype), None
    values, winner = windows.run(problem, x.astype(problem.dtype), *mask, winner=True)
    return values.astype(x.dtype), layout.flat_indices(
        problem, winner, windows.whole.axes, windows.at
    )


def _sum(windows: LaidWindows, x: Array) -> Array:
    problem = windows.local.problem(x.dtype)
    return windows.run(problem, windows.zeroed(x).astype(problem.dtype))


def _mean(windows: LaidWindows, x: Array) -> Array:
    problem = windows.whole.problem(x.dtype, windows.plain)
    problem = dataclasses.replace(problem, axes=windows.local.axes)
    result = windows.whole.result_dtype(x.dtype)
    x = windows.zeroed(x).astype(problem.dtype)
    if problem.mode == "mean":
        return windows.run(problem, x)
    if not dtypes.is_inexact(x.dtype) and not dtypes.is_inexact(result):
        bound = int(max(windows.whole.area, windows.whole.divisor or 0))

        def total(part: Array) -> Array:
            return windows.run(dataclasses.replace(problem, dtype=part.dtype), part)

        return exact_mean(total, x, windows.divisors(), bound, result)
    totals = windows.run(problem, x)
    totals = totals if dtypes.is_inexact(x.dtype) else totals.astype(dtypes.working(result))
    mean = layout.divide(totals, windows.divisors())
    return mean.astype(result) if dtypes.is_inexact(result) else dtypes.saturate(mean, result)


def _norm(windows: LaidWindows, x: Array) -> Array:
    problem = windows.local.problem(x.dtype)
    wide = windows.zeroed(x).astype(problem.dtype)
    if problem.mode == "lp":
        norms = autodiff.norm(problem, wide, windows.whole.p, windows.whole.implementation)
    else:
        # `abs` has the derivative 1 at 0.
        norms = windows.run(problem, wide * jnp.sign(wide))
    return norms.astype(dtypes.of_mean(x.dtype))


def reduce_laid(windows: LaidWindows, x: Array, empty: Any, indices: bool) -> Any:
    reduction, mask = windows.whole, windows.mask
    dtype = reduction.result_dtype(x.dtype)
    identity = dtypes.identity(dtype, reduction.mode == "max") if reduction.selects else 0
    fill = dtypes.fill_value(identity, dtype) if empty is None else empty
    shape = pooled_shape(x.shape, windows.local.axes)
    if 0 in x.shape:
        values, found = jnp.full(shape, fill, dtype), jnp.full(shape, -1, jnp.int32)
        return (values, found) if indices else values

    if reduction.selects:
        values, found = _extreme(windows, x, indices)  # type: ignore[assignment]
    else:
        values = {"sum": _sum, "mean": _mean, "lp": _norm}[reduction.mode](windows, x)
    # Kernels leave the default in an empty window, but for booleans and the infinity norm.
    differs = empty is not None or dtype == bool or reduction.p == math.inf
    if differs and (mask is not None or any(axis.has_empty_window for axis in reduction.axes)):
        values = jnp.where(layout.like(windows.counts() > 0, values), values, fill)
    return (values, found) if indices else values


@functools.lru_cache(maxsize=4096)
def _program(reduction: Reduction, indices: bool) -> Callable:
    """A compiled function of arrays alone: static arguments would double an eager call's cost."""

    def pool_windows(x: Array, mask: Any = None, empty: Any = None) -> Any:
        check(reduction, x.shape, x.dtype, indices)
        return reduce_laid(LaidWindows(reduction, mask, None), x, empty, indices)

    return staged(pool_windows)


def check(
    reduction: Reduction, shape: Sequence[int], dtype: np.dtype, indices: bool = False
) -> None:
    """Refuses what the arguments allow one by one, but not together or not on this input."""
    if reduction.mode not in ("sum", "mean") or not jnp.issubdtype(
        reduction.result_dtype(dtype), jnp.complexfloating
    ):
        dtypes.require_real("inputs", dtype, f"this {reduction.mode} pooling")
    if reduction.divisor and not dtypes.is_inexact(reduction.result_dtype(dtype)):
        whole = int(reduction.divisor) if reduction.divisor % 1 == 0 else reduction.divisor
        checks.integer("divisor", whole, 1, checks.MAX_WINDOW)
    if indices and not reduction.selects:
        raise ValueError(
            f"`return_indices` needs max or min pooling, not {reduction.mode}. Leave it out."
        )
    if indices:
        checks.indexable(
            "With `return_indices`, one plane of `inputs`",
            math.prod(a.size for a in reduction.axes),
        )
    for axis in reduction.axes:
        checks.indexable(
            f"Axis {axis.position} of `inputs`", max(axis.size, getattr(axis, "reach", 0))
        )
    if reduction.area > checks.MAX_WINDOW or reduction.problem(dtype).winner_bound > 2**31:
        raise ValueError(
            f"`window_shape` {tuple(axis.window for axis in reduction.axes)} is too large: "
            f"a window holds at most {checks.MAX_WINDOW} elements. Pool in two steps."
        )


def reduce(
    reduction: Reduction, x: Array, mask: Any = None, empty: Any = None, indices: bool = False
) -> Any:
    if mask is None and empty is None and indices is False:
        return reduction.plain_program(x)
    if empty is not None:
        empty = dtypes.fill_value(empty, reduction.result_dtype(x.dtype))
    indices = checks.flag("return_indices", indices)
    return _program(reduction, indices)(x, checks.mask(mask, x.shape), empty)
