"""Bins of boxes on images."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxpool
from jaxpool.check.arithmetic import needed_by
from jaxpool.check.jobs.base import Expected, Function, Job, Shape
from jaxpool.check.jobs.inputs import noise, wide
from jaxpool.check.oracles import boxes as oracle


def _aligned(levels: list[Array], boxes: Array, bins: int, canonical_size: int) -> Array:
    """The plain `roi_align` of one image, whose levels are joined into one table of pixels."""
    side = jnp.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    level = (jnp.log2(side / canonical_size) + 1 + 1e-6).clip(0, len(levels) - 1).astype(int)
    tables = [wide(x).reshape(-1, x.shape[-1]) for x in levels]
    first = jnp.array([0, *itertools.accumulate(map(len, tables))])[level, None, None]
    height, width = jnp.array([x.shape[:2] for x in levels])[level].T[..., None]
    left, top, right, bottom = (boxes / (1 << level)[:, None]).T[..., None]

    def taps(begin: Array, end: Array, size: Array) -> list[tuple[Array, Array]]:
        steps = (jnp.arange(2 * bins) + 0.5) / (2 * bins)
        at = jnp.clip(begin - 0.5 + steps * (end - begin), 0, size - 1)
        low = at.astype(int)
        return [(low, 1 - (at - low)), (jnp.minimum(low + 1, size - 1), at - low)]

    pixels = jnp.concatenate(tables)
    samples = sum(
        pixels[first + (y * width)[..., None] + x[:, None]]
        * (tall[..., None] * across[:, None])[..., None]
        for y, tall in taps(top, bottom, height)
        for x, across in taps(left, right, width)
    )
    return jnp.reshape(samples, (len(boxes), bins, 2, bins, 2, -1)).mean((2, 4))


def _masked_max(x: Array, boxes: Array, bins: int) -> Array:
    """The plain `roi_pool` of one image."""
    # Rounding decides which pixels a bin gets, and a device's division may be inexact. So the bins'
    # edges for every size of box are computed by NumPy.
    widths = np.arange(max(x.shape[:2]) + 2, dtype=np.float32) / np.float32(bins)
    all_edges = jnp.asarray(widths[:, None] * np.arange(bins + 1, dtype=np.float32))

    def mask(begin: Array, end: Array, size: int) -> Array:
        edges, at = all_edges[end - begin + 1, :, None], jnp.arange(size) - begin
        return (at >= jnp.floor(edges[:-1])) & (at < jnp.ceil(edges[1:]))

    def one(box: Array) -> Array:
        down, across = mask(box[1], box[3], x.shape[0]), mask(box[0], box[2], x.shape[1])
        rows = jnp.where(across[:, :, None], x[:, None], -jnp.inf).max(2)
        best = jnp.where(down[:, :, None, None], rows, -jnp.inf).max(1)
        return jnp.where(best == -jnp.inf, 0, best)

    return jax.vmap(one)(jnp.floor(boxes + 0.5).astype(int))


def boxes(
    mode: str,
    count: Callable[[Shape], int],
    sides: tuple[int, int],
    bins: int,
    *,
    levels: int = 1,
    is_flat: bool = False,
    **options: Any,
) -> Job:
    """`count` boxes on each image, whose sides lie between `sides`.

    `mode` is one of `roi_align`'s, or "pool" for `roi_pool`. Each further level is the top left
    quarter of the one before. Flat boxes come in one list, with `batch_indices`.
    """
    scales = [0.5**level for level in range(levels)]
    # The values of every level but the first are multiplied by a small gain. All levels are cut
    # from `x`, so the gradient of `x` is the sum of theirs, each of which is rounded separately.
    # Without the gain, two large gradients could cancel in that sum and leave only their rounding
    # errors, which would fail the comparison.
    gains = [1] + [1 / 32] * (levels - 1)
    pyramid: dict[str, Any] = {"canonical_size": 2 * sides[0], "canonical_level": 1}

    def levels_of(x: Any) -> list[Any]:
        sizes = ([(n - 1) // 2**level + 1 for n in x.shape[-3:-1]] for level in range(levels))
        return [x[..., :h, :w, :] * gain for (h, w), gain in zip(sizes, gains, strict=True)]

    def others(shape: Shape) -> dict[str, Array]:
        each = shape[0], count(shape), 2
        sizes = sides[0] * (sides[1] / sides[0]) ** noise(each, 4)
        corners = noise(each, 5) * (wide(jnp.array([[[shape[2], shape[1]]]])) - sizes)
        return {"boxes": jnp.concatenate([corners, corners + sizes], -1)}

    def call(x: Array, boxes: Array, level_dtype: Any = None, **more: Any) -> Array:
        if is_flat:
            images = jax.lax.broadcasted_iota(jnp.int32, boxes.shape[:2], 0)
            boxes, more["batch_indices"] = jax.lax.collapse(boxes, 0, 2), images.ravel()
        if mode == "pool":
            return jaxpool.roi_pool(x, boxes, bins, **more)
        more |= {"mode": mode, **options}
        if levels == 1:
            return jaxpool.roi_align(x, boxes, bins, **more)
        more |= {"spatial_scales": scales, **pyramid}
        maps = [level.astype(level_dtype or x.dtype) for level in levels_of(x)]
        return jaxpool.multiscale_roi_align(maps, boxes, bins, **more)

    def host(x: Any, cotangent: Any, boxes: Any) -> Expected:
        images, gradient = np.arange(len(x)).repeat(boxes.shape[1]), np.zeros(x.shape)
        values, parts = oracle.pool(
            levels_of(x),
            boxes.reshape(-1, 4),
            images,
            (bins, bins),
            scales,
            mode=mode,
            shares=cotangent.reshape(len(images), bins, bins, -1),
            **pyramid,
            **options,
        )
        for part, gain in zip(parts, gains, strict=True):
            gradient[:, : part.shape[1], : part.shape[2]] += part * gain
        return values.reshape(cotangent.shape), None, gradient

    def one_image(x: Array, boxes: Array) -> Array:
        if mode == "pool":
            return _masked_max(x, boxes, bins)
        return _aligned(levels_of(x), boxes, bins, pyramid["canonical_size"]).astype(x.dtype)

    def plain(x: Array, boxes: Array) -> Array:
        pooled = jax.vmap(one_image)(x, boxes)
        return jax.lax.collapse(pooled, 0, 2) if is_flat else pooled

    def in_torchvision(ops: Any, boxes: Any) -> Function:
        align = {"sampling_ratio": options.get("sampling_ratio", 2), "aligned": True}
        pool = ops.roi_pool if mode == "pool" else partial(ops.roi_align, **align)
        pool = partial(pool, boxes=list(boxes), output_size=bins)
        leading = (-1,) if is_flat else boxes.shape[:2]
        return lambda x: pool(x.movedim(-1, 1)).movedim(1, -1).unflatten(0, leading)

    peers = {"torchvision": in_torchvision} if levels == 1 else {}
    job = Job(call, others, host, None if options else plain, peers, takes_nan=mode == "pool")
    return dataclasses.replace(job, functions=needed_by(mode))


def every_width(mode: str, **options: Any) -> Job:
    """7 bins on a box of each whole width that fits, so that many bins end exactly on a pixel."""

    def others(shape: Shape) -> dict[str, Array]:
        images, height, width, _ = shape
        corners = [[1, 1, right, height - 1] for right in range(2, width - 1)]
        return {"boxes": jnp.array([corners] * images, jnp.float32)}

    return dataclasses.replace(boxes(mode, len, (1, 1), 7, **options), others=others)


def moving(job: Job) -> Job:
    """Makes a job test the gradient by the boxes. The boxes are shifted by their image's mean, so
    that their gradient becomes part of that of `x`.
    """

    def call(x: Array, boxes: Array) -> Array:
        # `x` is widened first, so that the parts of its gradient are added in float32 and rounded
        # only once.
        source = wide(x)
        shifted = boxes + source.mean((1, 2, 3))[:, None, None]
        return job.call(source, shifted, x.dtype, differentiable_boxes=True)

    def host(x: Any, cotangent: Any, boxes: Any) -> Expected:
        shifted, step = boxes + x.mean((1, 2, 3))[:, None, None], 1e-6
        values, _, gradient = job.host(x, cotangent, shifted)
        rise = job.host(x, cotangent, shifted + step)[0] - values
        slopes = (rise * cotangent).reshape(len(x), -1).sum(1) / step
        return values, None, gradient + slopes[:, None, None, None] / x[0].size

    return dataclasses.replace(job, call=call, host=host, plain=None, peers={})
