"""Sliding windows, in any mode, layout and boundary."""

import dataclasses
import functools
import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxpool
from jaxpool.check.arithmetic import needed_by
from jaxpool.check.jobs.base import Expected, Function, Job, Shape
from jaxpool.check.jobs.inputs import Names, below, per_element, wide
from jaxpool.check.oracles import filters

# Beyond this many slices, the plain way takes too long to compile.
_MOST_SLICES = 64


@dataclasses.dataclass(frozen=True)
class _Windows:
    mode: str
    window: Shape
    stride: int
    padding: int | str
    first: bool  # whether the channels come before the pooled axes
    options: dict[str, Any]

    def laid(self, pooled: Any, other: Any) -> tuple[Any, ...]:
        """Returns a tuple with an entry for each axis of the input: `pooled` for the pooled axes,
        and `other` for the batch and the channels.
        """
        each = pooled if isinstance(pooled, (list, tuple)) else [pooled] * len(self.window)
        return (other, other, *each) if self.first else (other, *each, other)

    def pairs(self, shape: Shape) -> list[Any]:
        if isinstance(self.padding, int):
            return [(self.padding, self.padding)] * len(self.window)
        sizes, strides = shape[2:] if self.first else shape[1:-1], [self.stride] * len(self.window)
        return lax.padtype_to_pads(sizes, self.window, strides, self.padding)

    def host(self, x: np.ndarray, cotangent: np.ndarray, **others: Any) -> Expected:
        channels = 1 if self.first else -1
        last = partial(np.moveaxis, source=channels, destination=-1)
        pool, pairs = partial(filters.pool, self.mode), self.pairs(x.shape)
        more = self.options | {name: last(array) for name, array in others.items()}
        found = pool(last(x), last(cotangent), self.window, self.stride, pairs, **more)
        values, indices, gradient = (np.moveaxis(array, -1, channels) for array in found)
        return values, indices, gradient

    def by_reduce_window(self, x: Array, **others: Array) -> Array:
        """What Flax's functions do. The `std` subtracts squares, as the usual recipe does."""
        reduce = partial(
            lax.reduce_window,
            window_dimensions=self.laid(self.window, 1),
            window_strides=self.laid(self.stride, 1),
            padding=self.laid(self.pairs(x.shape), (0, 0)),
            window_dilation=self.laid(self.options.get("dilation", 1), 1),
        )
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        if self.mode == "max":
            lowest = -jnp.inf if is_float else np.zeros((), x.dtype)
            return reduce(jnp.where(others["mask"], x, lowest) if others else x, lowest, lax.max)

        def mean(x: Array) -> Array:
            is_padded = any(map(any, self.pairs(x.shape)))
            if not others and (self.mode == "mean" or not is_padded):
                return reduce(x, 0.0, lax.add) / np.prod(self.window)
            # Pooling a channel of ones counts each window's elements without the padding.
            ones = jnp.ones(np.where(self.laid(1, 0), x.shape, 1))
            (weights,) = [*map(wide, others.values())] or [ones]
            mass = reduce(weights, 0.0, lax.add)
            return reduce(x * weights, 0.0, lax.add) / jnp.where(mass == 0, 1, mass)

        if self.mode == "mean":
            return mean(x).astype(x.dtype) if is_float else mean(wide(x))
        variance = mean(wide(x) ** 2) - mean(wide(x)) ** 2
        return jnp.sqrt(jnp.maximum(variance, 1e-12)).astype(x.dtype)

    def by_slices(self, x: Array) -> Array:
        """The plain way for a median or an L2 norm, from one slice for each tap. The padding is
        NaN, which the median skips.
        """
        x = jnp.pad(x, self.laid(self.pairs(x.shape), (0, 0)), constant_values=np.nan)
        apart, strides = self.options.get("dilation", 1), self.laid(self.stride, 1)
        room = np.array(x.shape) - apart * (np.array(self.laid(self.window, 1)) - 1)
        starts = (apart * np.array(self.laid(place, 0)) for place in np.ndindex(self.window))
        taps = [lax.slice(x, list(start), list(start + room), strides) for start in starts]
        if self.mode == "median":
            return jnp.nanmedian(jnp.stack(taps, -1), -1)
        return functools.reduce(jnp.hypot, taps)

    def in_flax(self, linen: Any) -> Function:
        pool = linen.max_pool if self.mode == "max" else linen.avg_pool
        strides = (self.stride,) * len(self.window)
        return lambda x: pool(x, self.window, strides, self.pairs(x.shape))

    def by_reshape(self, _: Any) -> Function:
        def pool_reshaped(x: Array) -> Array:
            sides = self.laid(self.window, 1)
            counts = [size // side for size, side in zip(x.shape, sides, strict=True)]
            x = lax.slice(x, [0] * x.ndim, list(np.multiply(counts, sides)))
            tiles = x.reshape([size for pair in zip(counts, sides, strict=True) for size in pair])
            return getattr(tiles, self.mode)(tuple(range(1, tiles.ndim, 2)))

        return pool_reshaped

    def in_torch(self, torch: Any) -> Function:
        """The same pooling in PyTorch, on the same memory layout. With channels last, a 1-D pooling
        must run as a 2-D one.
        """
        lifted, rank = len(self.window) == 1 and not self.first, len(self.window)
        name = f"{'max' if self.mode == 'max' else 'avg'}_pool{rank + lifted}d"
        window, padding = (1,) * lifted + self.window, (0,) * lifted + (self.padding,) * rank
        sizes = [window, self.stride, padding]
        sizes += [self.options.get("dilation", 1)] * (self.mode == "max")
        pool = getattr(torch.nn.functional, name)
        if self.first:
            return lambda x: pool(x, *sizes)
        if lifted:
            return lambda x: pool(x[:, None].movedim(-1, 1), *sizes).movedim(1, -1).squeeze(1)
        return lambda x: pool(x.movedim(-1, 1), *sizes).movedim(1, -1)


def windows(
    mode: str,
    window: Shape,
    stride: int = 1,
    padding: int | str = 0,
    *,
    given: Names = (),
    channels_first: bool = False,
    **options: Any,
) -> Job:
    """Windows on an input with one batch axis. `given` may name a "mask" and "weights"."""
    is_dense = options.get("dilation", 1) == 1
    is_bare = not given and options.keys() <= {"dilation"}
    if mode == "mean":
        options.setdefault("count_include_pad", not given)
    ways = _Windows(mode, window, stride, padding, channels_first, options)
    axes = tuple(np.flatnonzero(ways.laid(1, 0)).tolist())
    name = f"{'avg' if mode == 'mean' else mode}_pool"
    if "weights" in given or "footprint" in options or not hasattr(jaxpool, name):
        function = partial(jaxpool.window_pool, mode=mode)
    else:
        function = getattr(jaxpool, name)

    def others(shape: Shape) -> dict[str, Array]:
        channels = 1 if channels_first else len(shape) - 1
        return per_element(given, (*shape[:channels], 1, *shape[channels + 1 :]))

    plain: Function | None = None
    if mode in ("max", "mean", "std") and options.keys() <= {"dilation", "count_include_pad"}:
        plain = ways.by_reduce_window
    elif mode in ("median", "lp") and is_bare and math.prod(window) <= _MOST_SLICES:
        plain = ways.by_slices
    peers = {
        "Flax": (ways.in_flax, is_dense and not channels_first),
        "PyTorch": (ways.in_torch, isinstance(padding, int) and (is_dense or mode == "max")),
        "reshape": (ways.by_reshape, is_dense and set(window) == {stride} and not padding),
    }
    is_common = is_bare and mode in ("max", "mean")
    geometry = {"window_shape": window, "strides": stride, "padding": padding, "axes": axes}
    return Job(
        partial(function, **geometry, **options),
        others,
        ways.host,
        plain,
        {name: peer for name, (peer, applies) in peers.items() if is_common and applies},
        functions=needed_by(mode),
        has_winners=mode in ("max", "min"),
        spec=ways,
    )


def causal_mean() -> Job:
    """Windows of 3 at stride 2 along axis 1, of sequences that each have a length of their own."""

    def host(x: np.ndarray, cotangent: np.ndarray, lengths: np.ndarray) -> Expected:
        values, gradient = np.zeros(cotangent.shape), np.zeros(x.shape)
        for n in np.flatnonzero(lengths):
            own, pooled = np.s_[n, None, : lengths[n]], np.s_[n, None, : (lengths[n] + 1) // 2]
            values[pooled], _, gradient[own] = filters.pool(
                "mean", x[own], cotangent[pooled], (3, 1), (2, 1), [(2, 0), (0, 0)], **options
            )
        return values, None, gradient

    options: dict[str, Any] = {"count_include_pad": False}
    call = partial(windows("mean", (3,), 2, **options).call, padding="CAUSAL")
    return Job(
        call,
        lambda shape: {"lengths": below(shape[1] + 1, shape[:1], 4)},
        host,
        functions=needed_by("mean"),
    )
