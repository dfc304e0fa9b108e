"""Global pooling inside `shard_map`: each block pools itself, and one all-reduce merges them."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import whole_axis
from jaxpool._core.sharding import vary_together
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.xla.norms import power
from jaxpool._ops.global_pool import WholeAxes
from jaxpool._sharded import exchange
from jaxpool._sharded.split import Split
from jaxpool._window.execute import LaidWindows, Reduction, Tile, reduce, reduce_laid


def _sum(x: Array, names: tuple[str, ...]) -> Array:
    """`psum`, also of a value that some devices share, as the count of a broadcast mask is."""
    shared = tuple(name for name in names if name not in jax.typeof(x).manual_axis_type.varying)
    return lax.psum(lax.pcast(x, shared, to="varying") if shared else x, names)


def _best_value(values: Array, largest: bool, names: tuple[str, ...]) -> Array:
    """`pmax` or `pmin`. They may drop NaN, so floats travel as integers that sort as they do."""
    if not dtypes.is_inexact(values.dtype):
        wide = values.astype(dtypes.accumulator(values.dtype))
        return (lax.pmax if largest else lax.pmin)(wide, names).astype(values.dtype)
    wide = (values if largest else -values).astype(dtypes.accumulator(values.dtype))
    limits = jnp.iinfo(f"int{8 * wide.dtype.itemsize}")

    def flipped(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ limits.max, bits)

    keys = jnp.where(jnp.isnan(wide), limits.max, flipped(wide.view(limits.dtype)))
    best = flipped(lax.pmax(keys, names)).view(wide.dtype).astype(values.dtype)
    return best if largest else -best


def _first_index(values: Array, indices: Array, best: Array, names: tuple[str, ...]) -> Array:
    ties = (indices >= 0) & ((values == best) | (values != values))
    first = lax.pmin(jnp.where(ties, indices, checks.MAX_INDEX), names)
    return jnp.where(first == checks.MAX_INDEX, -1, first)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _best(values: Array, indices: Array, largest: bool, names: tuple[str, ...]) -> Array:
    return _best_value(values, largest, names)


@_best.defjvp
def _best_jvp(largest: bool, names: tuple[str, ...], primals: Any, tangents: Any) -> Any:
    values, indices = primals
    best = _best(values, indices, largest, names)
    wins = (indices >= 0) & (indices == _first_index(values, indices, best, names))
    return best, lax.psum(jnp.where(wins, tangents[0], 0), names)


class _SpreadSums(LaidWindows):
    """One window that all the blocks share."""

    names: tuple[str, ...]

    def run(self, problem: Windows, *operands: Array, winner: bool = False) -> Array:
        (x,) = operands
        wide = dtypes.accumulator(x.dtype) if dtypes.is_inexact(x.dtype) else x.dtype
        part = super().run(dataclasses.replace(problem, dtype=wide), x.astype(wide))
        return _sum(part, self.names).astype(problem.result_dtype)


class SpreadAxes(WholeAxes):
    """Whole axes of a split array, as `statistics.Groups`."""

    def __init__(
        self, x: Array, source: Split, positions: tuple[int, ...], mask: Any, implementation: Any
    ) -> None:
        self.source, self.given = source, mask
        self.names = tuple(name for at in positions for name in source.names[at])
        self.inside = exchange.real(source, positions, x)
        super().__init__(x.shape, positions, exchange.both(mask, self.inside), implementation)

    def count(self) -> Array:
        if self.given is None:
            size = math.prod(self.source.shape[at] for at in self.positions)
            return jnp.full((1,) * len(self.shape), size, jnp.int32)
        return _sum(super().count(), self.names)

    def pool(self, mode: str, x: Array, empty: Any = None, indices: bool = False) -> Any:
        axes = tuple(whole_axis(at, self.source.shape[at]) for at in self.positions)
        reduction = Reduction(mode, axes, implementation=self.implementation)
        return self.reduce(reduction, x, empty, indices)

    def reduce(self, whole: Reduction, x: Array, empty: Any, indices: bool) -> Any:
        axes = tuple(whole_axis(at, x.shape[at]) for at in self.positions)
        local = dataclasses.replace(whole, axes=axes)
        if whole.mode in ("sum", "mean"):
            windows = _SpreadSums(whole, self.given, Tile(axes, [0] * len(axes), self.inside))
            windows.names = self.names
            return reduce_laid(windows, x, empty, False)
        if whole.selects:
            values, found = self._extreme(local, x)
        else:
            values, found = self._norm(local, x).astype(dtypes.of_mean(x.dtype)), None
        if empty is not None:
            values = jnp.where(self.count() > 0, values, empty)
        return (values, found) if indices else values

    def _extreme(self, local: Reduction, x: Array) -> tuple[Array, Array]:
        values, found = reduce(local, x, self.mask, indices=True)
        flat: Any = 0
        places = jnp.unravel_index(found, [axis.size for axis in local.axes])
        for at, place in zip(self.positions, places, strict=True):
            flat = flat * self.source.shape[at] + exchange.origin(self.source, at) + place
        values, flat = vary_together(values, jnp.where(found < 0, -1, flat).astype(jnp.int32))
        best = _best(values, flat, local.mode == "max", self.names)
        return best, _first_index(values, flat, best, self.names)

    def _norm(self, local: Reduction, x: Array) -> Array:
        wide = self.zeroed(x).astype(dtypes.working(x.dtype))
        if local.p == math.inf:
            best, _ = self._extreme(
                dataclasses.replace(local, mode="max", p=2), wide * jnp.sign(wide)
            )
            return jnp.where(best < 0, 0, best)
        norms = reduce(local, wide)
        peak = _best_value(lax.stop_gradient(norms), True, self.names)
        scale = jnp.where((peak > 0) & jnp.isfinite(peak), peak, 1)
        return scale * power(lax.psum(power(norms / scale, local.p), self.names), 1 / local.p)
