"""Whole axes, bins, unpooling, and the poolings that blur, draw or quantise."""

import functools
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxpool
from jaxpool.check.arithmetic import needed_by
from jaxpool.check.jobs.base import Expected, Function, Job, Shape, by_differences
from jaxpool.check.jobs.groups import between, on_members
from jaxpool.check.jobs.inputs import Names, below, per_element, wide
from jaxpool.check.oracles import windows


def whole_axes(mode: str, axes: Shape = (1, 2), *, given: Names = ()) -> Job:
    def host(x: Any, cotangent: Any, **more: Any) -> Expected:
        return on_members(mode, x, cotangent, np.ones((1, x[0, ..., 0].size), bool), **more)

    def in_torch(torch: Any) -> Function:
        options = {"correction": 0} if mode == "std" else {}
        return partial(getattr(torch, "amax" if mode == "max" else mode), dim=axes, **options)

    return Job(
        partial(jaxpool.global_pool, mode=mode, axes=axes),
        lambda shape: per_element(given, shape[:-1]),
        host,
        partial(jax.nn.logsumexp if mode == "logsumexp" else getattr(jnp, mode), axis=axes),
        {"PyTorch": in_torch},
        functions=needed_by(mode),
        has_winners=mode == "max",
    )


def weighted_mean(axes: Shape, along: Shape) -> Job:
    """A mean of whole `axes`, with weights that differ only `along` some axes."""

    def others(shape: Shape) -> dict[str, Array]:
        return per_element(("weights",), tuple(n if a in along else 1 for a, n in enumerate(shape)))

    def formula(x: Any, weights: Any) -> Any:
        """The same formula runs on NumPy, JAX and PyTorch arrays."""
        repeats = math.prod(x.shape[axis] for axis in axes if axis not in along)
        return (x * weights).sum(axes) / (repeats * weights.sum(axes))

    return Job(
        partial(jaxpool.global_pool, axes=axes),
        others,
        by_differences(formula),
        formula,
        {"PyTorch": lambda _, weights: partial(formula, weights=weights)},
        functions=needed_by("mean"),
    )


def gem() -> Job:
    def formula(x: Any) -> Any:
        """The same formula runs on NumPy, JAX and PyTorch arrays."""
        return (x.clip(1e-6) ** 3).mean((1, 2)) ** (1 / 3)

    return Job(
        jaxpool.gem_pool,
        host=by_differences(formula),
        plain=formula,
        peers={"PyTorch": lambda _: formula},
        functions=needed_by("lp"),
    )


def _bin_members(sizes: Shape, bins: tuple[int | None, ...]) -> np.ndarray:
    along = (
        [np.isin(np.arange(size), own) for own, _ in windows.adaptive_bins(size, count or size)]
        for size, count in zip(sizes, bins, strict=True)
    )
    return functools.reduce(np.kron, map(np.array, along))


def adaptive(mode: str, bins: tuple[Any, ...]) -> Job:
    name = f"adaptive_{'max' if mode == 'max' else 'avg'}_pool"

    def plain(x: Array) -> Array:
        for axis, count in enumerate(bins, 1):
            size = x.shape[axis]
            edges = [(o * size // count, math.ceil((o + 1) * size / count)) for o in range(count)]
            parts = (lax.slice_in_dim(x, start, end, axis=axis) for start, end in edges)
            x = jnp.stack([getattr(part, mode)(axis) for part in parts], axis)
        return x

    def in_torch(torch: Any) -> Function:
        pool = getattr(torch.nn.functional, f"{name}{len(bins)}d")
        return lambda x: pool(x.movedim(-1, 1), bins).movedim(1, -1)

    return Job(
        partial(getattr(jaxpool, name), output_shape=bins),
        host=lambda x, cotangent: on_members(mode, x, cotangent, _bin_members(x.shape[1:3], bins)),
        plain=plain,
        peers={"PyTorch": in_torch},
        functions=needed_by(mode),
        has_winners=mode == "max",
    )


def pyramid(mode: str, levels: Shape) -> Job:
    def host(x: Any, cotangent: Any) -> Expected:
        members = [_bin_members(x.shape[1:3], (level, level)) for level in levels]
        return on_members(mode, x, cotangent, np.concatenate(members))

    call = partial(jaxpool.pyramid_pool, levels=levels, mode=mode)
    return Job(call, host=host, functions=needed_by(mode))


def unpool(window: int) -> Job:
    """Unpooling to twice the size, with indices as from windows of stride 2. With a `window` wider
    than 2, some indices collide.
    """

    def others(shape: Shape) -> dict[str, Array]:
        steps = (
            2 * lax.broadcasted_iota(jnp.int32, shape, axis) + below(window, shape, 3 + axis)
            for axis in (1, 2)
        )
        row, column = (jnp.minimum(at, 2 * n - 1) for at, n in zip(steps, shape[1:3], strict=True))
        return {"indices": row * 2 * shape[2] + column}

    def call(x: Array, **more: Any) -> Array:
        return jaxpool.max_unpool(x, output_shape=(2 * x.shape[1], 2 * x.shape[2]), **more)

    def host(x: Any, cotangent: Any, indices: Any) -> Expected:
        placed, gradient = windows.unpool(x, indices, cotangent.shape, (1, 2), cotangent)
        return placed, None, gradient

    def plain(x: Array, indices: Array) -> Array:
        batch, height, width, channels = x.shape
        indices, values = (array.reshape(batch, -1, channels) for array in (indices, x))
        zeros = jnp.zeros((batch, 4 * height * width, channels), x.dtype)
        placed = jnp.put_along_axis(zeros, indices, values, 1, inplace=False)
        return placed.reshape(batch, 2 * height, 2 * width, channels)

    def in_torch(torch: Any, indices: Any) -> Function:
        place = partial(torch.nn.functional.max_unpool2d, indices=indices.movedim(-1, 1))
        return lambda x: place(x.movedim(-1, 1), kernel_size=2).movedim(1, -1)

    return Job(call, others, host, plain, {"PyTorch": in_torch})


def blur() -> Job:
    def formula(x: Any) -> Any:
        x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
        x = x[:, :-2:2] + 2 * x[:, 1:-1:2] + x[:, 2::2]
        return (x[:, :, :-2:2] + 2 * x[:, :, 1:-1:2] + x[:, :, 2::2]) / 16

    return Job(jaxpool.blur_pool, host=by_differences(formula))


def fractional(*, from_key: bool) -> Job:
    """Fractional max pooling with 2x2 windows. With a key there are only two along each axis, which
    lie at its ends whatever is drawn, so that the oracle knows them.
    """
    count, samples = 2 if from_key else 4, [0.3, 0.8]

    def call(x: Array, **more: Any) -> Any:
        more |= {"key": jax.random.key(0)} if from_key else {"samples": samples}
        return jaxpool.fractional_max_pool(x, (2, 2), count, **more)

    def along(size: int, sample: float) -> np.ndarray:
        step = (size - 2) / (count - 1)
        starts = np.r_[(np.arange(count - 1) + sample) * step // 1 - sample * step // 1, size - 2]
        return between(starts, starts + 2, size)

    def host(x: Any, cotangent: Any) -> Expected:
        return on_members("max", x, cotangent, np.kron(*map(along, x.shape[1:3], samples[::-1])))

    return Job(call, host=host, has_winners=True)


def _tiles(x: Any, width: int = 2) -> Any:
    """Reshapes images into windows of 2 x `width` that do not overlap. Axes 2 and 4 run within a
    window.
    """
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // width, width, -1)


def stochastic(*, draws: bool) -> Job:
    """Stochastic pooling. If it `draws`, each window gets only one positive element, so that the
    oracle knows which is drawn.
    """

    def others(shape: Shape) -> dict[str, Array]:
        image, row, column = (lax.broadcasted_iota(jnp.int32, shape, axis) for axis in range(3))
        return {"kept": (row % 2 * 2 + column % 2 == image % 4) | (not draws)}

    def call(x: Array, kept: Array) -> Any:
        key = jax.random.key(0) if draws else None
        return jaxpool.stochastic_pool(jnp.where(kept, x + 3, 0), (2, 2), 2, "SAME", key=key)

    def formula(x: Any, kept: Any) -> Any:
        tiles = _tiles(np.where(kept, x + 3, 0))
        return (tiles**2).sum((2, 4)) / tiles.sum((2, 4))

    functions = () if draws else needed_by("mean")
    return Job(call, others, by_differences(formula), functions=functions, takes_nan=False)


def quantized(width: int = 2) -> Job:
    """Adds the quantised mean to the mean as a float. The scale depends on `x`, which gives the job
    a gradient.
    """

    def call(x: Array) -> Array:
        steps, scale = jnp.round(8 * x + 16).astype(jnp.uint8), (wide(x) ** 2).mean()
        window = 2, width
        pool = partial(jaxpool.quantized_avg_pool, steps, window, window, "SAME", zero_point=3)
        return (wide(pool(scale=0.5)) + pool(scale=scale, dtype="float32")).astype(x.dtype)

    def host(x: Any, cotangent: Any) -> Expected:
        mean = _tiles(np.round(8 * x + 16) - 3, width).mean((2, 4))
        gradient = (mean * cotangent).sum() * 2 * x / x.size
        return np.round(mean) + 3 + (x**2).mean() * mean, None, gradient

    return Job(call, host=host, functions=needed_by("mean"), takes_nan=False)
