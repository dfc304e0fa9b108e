"""Pooling over boxes beside the portable kernels and onnxruntime."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import peers
from benchmarks.timing import jitted, print_table, race, require_agreement, with_backward

COUNT, MAP = 512, (1, 200, 304, 256)
SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)


def _normal(shape: tuple[int, ...], seed: int = 0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def _boxes(extent: tuple[int, ...], least: int, most: int, count: int = COUNT) -> np.ndarray:
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(least), np.log(most), (count, len(extent))))
    corners = rng.random(sizes.shape) * (extent[::-1] - sizes)
    return np.hstack([corners, corners + sizes]).astype(np.float32)


def _runtime(op: str, feeds: dict[str, np.ndarray], **attributes: Any) -> Any:
    if not (peers.load("onnx") and peers.load("onnxruntime") and peers.ON_CPU):
        return None
    node = peers.load("onnx").helper.make_node(op, list(feeds), ["y"], **attributes)
    return peers.onnx_session([node], feeds)


def _row(function: Callable, x: Any, *rest: Any, peer: Any = None) -> dict[str, float]:
    """`function(x, *rest)` to 7 bins an axis, differentiated by `x`."""
    pool, rest = functools.partial(function, output_shape=7), tuple(map(jnp.asarray, rest))
    portable = functools.partial(pool, implementation="xla")
    arguments = x, _normal(jax.eval_shape(pool, x, *rest).shape, 1), *rest
    runs = {
        "jaxpool": jitted(pool, x, *rest),
        "onnxruntime": peer,
        "with backward": jitted(with_backward(pool), *arguments),
        '"xla" with backward': jitted(with_backward(portable), *arguments),
    }
    if peer:
        require_agreement("onnxruntime", np.moveaxis(peer(), 1, -1), runs["jaxpool"](), 1e-3)
    agree = functools.partial(require_agreement, '"xla"', tolerance=1e-2)
    jax.tree.map(agree, runs['"xla" with backward'](), runs["with backward"]())
    memory = jax.jit(with_backward(pool)).lower(*arguments).compile().memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return race(runs) | {"its memory, MB": held / 1e6}


def one_map() -> None:
    x, boxes = _normal(MAP), _boxes(MAP[1:3], 8, 160)
    planes = {"x": np.ascontiguousarray(np.moveaxis(x, -1, 1))}
    align = functools.partial(
        _runtime, "RoiAlign", planes | {"boxes": boxes, "images": np.zeros(COUNT, np.int64)},
        output_height=7, output_width=7,
    )  # fmt: skip
    rois = {"rois": np.pad(boxes, ((0, 0), (1, 0)))}
    padded = np.where(np.arange(COUNT)[:, None] % 8, np.float32(np.nan), boxes)
    rows = {
        "roi_align": _row(jaxpool.roi_align, x, boxes, peer=align(sampling_ratio=2)),
        "roi_align, adaptive": _row(
            functools.partial(jaxpool.roi_align, sampling_ratio=0), x, boxes, peer=align()
        ),
        "roi_pool": _row(
            jaxpool.roi_pool, x, boxes,
            peer=_runtime("MaxRoiPool", planes | rois, pooled_shape=(7, 7)),
        ),
        "roi_align, 7 of 8 boxes padding": _row(jaxpool.roi_align, x, padded),
        "roi_pool, 7 of 8 boxes padding": _row(jaxpool.roi_pool, x, padded),
    }  # fmt: skip
    print_table("512 boxes of 8 to 160 pixels on 1x200x304x256 to 7x7, ms", rows)


def other_kinds() -> None:
    pyramid = [_normal((1, 200 >> level, 304 >> level, 256)) for level in range(len(SCALES))]
    boxes = _boxes((800, 1216), 32, 640)
    multiscale = functools.partial(jaxpool.multiscale_roi_align, spatial_scales=SCALES)
    finest = functools.partial(jaxpool.roi_align, spatial_scale=SCALES[0])
    sensitive = functools.partial(jaxpool.roi_align, position_sensitive=True)

    def moving(both: tuple[jax.Array, jax.Array], **options: Any) -> jax.Array:
        return finest(*both, differentiable_boxes=True, **options)

    rows = {
        "512 boxes on 4 levels from 1x200x304x256": _row(multiscale, pyramid, boxes),
        "The same on the finest level alone": _row(finest, pyramid[0], boxes),
        "That with the boxes' gradient": _row(moving, (pyramid[0], jnp.asarray(boxes))),
        "Position-sensitive, 300 boxes on 1x38x63x1029": _row(
            sensitive, _normal((1, 38, 63, 1029)), _boxes((38, 63), 2, 36, 300)
        ),
        "2048 spans on 1x4096x512": _row(
            jaxpool.roi_align, _normal((1, 4096, 512)), _boxes((4096,), 8, 512, 2048)
        ),
        "64 boxes on 1x48x64x64x64": _row(
            jaxpool.roi_align, _normal((1, 48, 64, 64, 64)), _boxes((48, 64, 64), 4, 40, 64)
        ),
    }
    print_table("roi_align to 7 bins an axis, ms", rows)


def report() -> None:
    one_map()
    other_kinds()
