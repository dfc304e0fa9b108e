"""The rows for boxes. Each is the leading fields of a `Row`."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

import jaxpool
from benchmarks.accelerators import plain_boxes

MAP = (1, 200, 304, 256)


def _boxes(count: int, rank: int = 2) -> tuple[jax.ShapeDtypeStruct]:
    return (jax.ShapeDtypeStruct((count, 2 * rank), jnp.float32),)


def _on_a_pyramid(pool: Callable[..., Array]) -> Callable[..., Array]:
    """A row has one input, so the coarser levels are cut from it, behind a barrier."""

    def run(x: Array, boxes: Array) -> Array:
        coarser = [x[:, : x.shape[1] >> level, : x.shape[2] >> level] for level in (1, 2, 3)]
        return pool([x, *jax.lax.optimization_barrier(coarser)], boxes)

    return run


def _moving(pool: Callable[..., Array]) -> Callable[..., Array]:
    """A row differentiates by its input, so the boxes are made to depend on that."""
    return lambda x, boxes: pool(x, boxes + x[0, 0, 0, :4].astype(boxes.dtype))


def rows() -> Iterator[tuple]:
    ours, peer = partial(jaxpool.roi_align, output_shape=7), partial(plain_boxes.align, bins=7)
    yield "roi_align, 512 boxes on 1x200x304x256", ours, peer, MAP, _boxes(512)
    yield "roi_align, 2048 spans on 1x4096x512", ours, peer, (1, 4096, 512), _boxes(2048, 1)
    yield "roi_align, 64 boxes on 1x48x64x64x128", ours, peer, (1, 48, 64, 64, 128), _boxes(64, 3)
    yield (
        "roi_align and the boxes' gradient, 512 on 1x200x304x256",
        _moving(partial(ours, differentiable_boxes=True)), _moving(peer), MAP, _boxes(512),
    )  # fmt: skip
    yield (
        "position-sensitive, 300 boxes on 1x38x63x1029",
        partial(ours, position_sensitive=True), partial(plain_boxes.position_sensitive, bins=7),
        (1, 38, 63, 1029), _boxes(300),
    )  # fmt: skip
    scales = (1 / 4, 1 / 8, 1 / 16, 1 / 32)
    yield (
        "multiscale, 512 boxes on 4 levels from 1x200x304x256",
        _on_a_pyramid(partial(jaxpool.multiscale_roi_align, output_shape=7, spatial_scales=scales)),
        _on_a_pyramid(partial(plain_boxes.multiscale, bins=7)), MAP, _boxes(512),
    )  # fmt: skip
    yield (
        "roi_pool, 128 boxes on 1x38x50x512",
        partial(jaxpool.roi_pool, output_shape=7), partial(plain_boxes.pool, bins=7),
        (1, 38, 50, 512), _boxes(128), 4,
    )  # fmt: skip
