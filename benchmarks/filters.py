"""Times rolling statistics beside bottleneck, and image filters beside OpenCV, forward."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import bottleneck
import cv2
import jax
import numpy as np

import jaxpool
from jaxpool.check import report
from jaxpool.check.timing import race

# A name, jaxpool's way as a function of `x`, `x`, and the peer's call.
Contest = tuple[str, Callable[..., Any], np.ndarray, Callable[[], np.ndarray]]


def _rolling(mode: str, window: int, x: np.ndarray) -> Contest:
    def ours(x: jax.Array) -> jax.Array:
        return jaxpool.window_pool(x, mode, window, 1, "CAUSAL", axes=0, mask=x == x)

    theirs = functools.partial(getattr(bottleneck, f"move_{mode}"), x, window, 1)
    return f"Rolling {mode} k{window} of {len(x):,}, with gaps", ours, x, theirs


def _filters(side: int, image: np.ndarray) -> Iterator[Contest]:
    radius, shape = side // 2, "x".join(map(str, image.shape))
    disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    pool = functools.partial(jaxpool.window_pool, window_shape=side, padding="SAME", axes=(0, 1))
    median = functools.partial(pool, mode="median", boundary="edge")
    yield f"Median k{side} of {shape} bytes", median, image, lambda: cv2.medianBlur(image, side)
    dilate = functools.partial(pool, mode="max", footprint=disk)
    name = f"Max over a disk of radius {radius}, {shape} bytes"
    yield name, dilate, image, lambda: cv2.dilate(image, np.uint8(disk))


def contests() -> Iterator[Contest]:
    rng = np.random.default_rng(0)
    series = rng.standard_normal(10**6, np.float32)
    series[1:][rng.random(10**6 - 1) < 0.05] = np.nan
    for mode in ("mean", "std"):
        yield from (_rolling(mode, window, series) for window in (100, 5000))
    yield from (_rolling("median", window, series[:200_000]) for window in (101, 1001, 10001))
    yield from _filters(31, rng.integers(0, 256, (512, 512), np.uint8))
    yield from _filters(15, rng.integers(0, 256, (1080, 1920), np.uint8))


def main() -> None:
    lines = []
    for name, function, x, theirs in contests():
        program, placed = jax.jit(function), jax.device_put(x)

        def ours(program: Any = program, x: jax.Array = placed) -> jax.Array:
            return program(x).block_until_ready()

        # bottleneck's running totals drift, in float32.
        np.testing.assert_allclose(ours(), theirs(), atol=1e-2)
        mine, other = race([ours, theirs], pause=0.05).values()
        lines.append([name, *map(report.number, (mine, other, mine / other))])
    print(report.table(["Case", "jaxpool, ms", "Peer, ms", "jaxpool over the peer"], lines))


if __name__ == "__main__":
    main()
