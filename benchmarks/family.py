"""Adaptive pooling and unpooling beside PyTorch; pooling over boxes beside onnxruntime."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import peers
from benchmarks.timing import jitted, print_table, race, require_agreement, with_backward


def _normal(shape: tuple[int, ...], seed: int = 0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def _channels_last(array: Any) -> Any:
    return peers.tensor(array).movedim(-1, 1)


def _beside_torch(ours: Callable, theirs: Callable, x: jax.Array, *rest: Any) -> dict[str, float]:
    cotangent = _normal(jax.eval_shape(ours, x, *rest).shape, 1)
    runs = {"jaxpool": jitted(with_backward(ours), x, cotangent, *rest)}
    if peers.load("torch"):
        extra = [_channels_last(array).long() for array in rest]
        tensors = map(_channels_last, (x, cotangent))
        _, runs["PyTorch"] = peers.torch_contenders(lambda t: theirs(t, *extra), *tensors)
        for found, expected in zip(runs["PyTorch"](), runs["jaxpool"](), strict=True):
            require_agreement("PyTorch", peers.to_numpy(found.movedim(1, -1)), expected, 1e-4)
    return race(runs)


def _torch(name: str, **options: Any) -> Callable:
    return lambda *tensors: getattr(peers.load("torch").nn.functional, name)(*tensors, **options)


def adaptive_and_unpool() -> None:
    rows = {}
    for name, mode, shape, size in [
        ("PSPNet", "avg", (4, 65, 65, 512), 6),
        ("VGG head", "avg", (32, 10, 10, 512), 7),
        ("ResNet head", "avg", (64, 7, 7, 2048), 1),
        ("SPP-net", "max", (32, 13, 13, 256), 4),
    ]:
        ours = functools.partial(
            getattr(jaxpool, f"adaptive_{mode}_pool"), output_shape=(size, size)
        )
        theirs = _torch(f"adaptive_{mode}_pool2d", output_size=size)
        label = f"{name}: adaptive {mode}, {'x'.join(map(str, shape))} to {size}x{size}"
        rows[label] = _beside_torch(ours, theirs, _normal(shape))
    pooled = jaxpool.max_pool(_normal((8, 112, 112, 64)), (2, 2), 2, return_indices=True)
    ours = functools.partial(jaxpool.max_unpool, output_shape=(112, 112))
    theirs = _torch("max_unpool2d", kernel_size=2)
    rows["SegNet: unpool to 8x112x112x64"] = _beside_torch(ours, theirs, *pooled)
    print_table("Forward with backward, ms", rows, ["jaxpool", "PyTorch"])


def _runtime(op: str, feeds: dict[str, np.ndarray], **attributes: Any) -> Any:
    if not (peers.load("onnx") and peers.load("onnxruntime") and peers.ON_CPU):
        return None
    node = peers.load("onnx").helper.make_node(op, list(feeds), ["y"], **attributes)
    return peers.onnx_session([node], feeds)


def regions() -> None:
    rng, x, cotangent = (
        np.random.default_rng(0),
        _normal((1, 200, 304, 256)),
        _normal((512, 7, 7, 256)),
    )
    sizes = np.exp(rng.uniform(np.log(8), np.log(160), (512, 2)))
    corners = rng.random((512, 2)) * ([304, 200] - sizes)
    boxes = np.hstack([corners, corners + sizes]).astype(np.float32)
    planes = {"x": np.ascontiguousarray(np.moveaxis(x, -1, 1))}
    align = functools.partial(
        _runtime, "RoiAlign", planes | {"boxes": boxes, "images": np.zeros(512, np.int64)},
        output_height=7, output_width=7,
    )  # fmt: skip
    cases = {
        "roi_align": (jaxpool.roi_align, align(sampling_ratio=2)),
        "roi_align, adaptive": (functools.partial(jaxpool.roi_align, sampling_ratio=0), align()),
        "roi_pool": (
            jaxpool.roi_pool,
            _runtime(
                "MaxRoiPool",
                planes | {"rois": np.pad(boxes, ((0, 0), (1, 0)))},
                pooled_shape=(7, 7),
            ),
        ),
    }
    rows = {}
    for label, (function, peer) in cases.items():
        pool = functools.partial(function, output_shape=7)
        arguments = x, cotangent, jnp.asarray(boxes)
        runs = {"jaxpool": jitted(pool, x, arguments[-1]), "onnxruntime": peer}
        if peer:
            require_agreement(label, np.moveaxis(peer(), 1, -1), runs["jaxpool"](), 1e-3)
        memory = jax.jit(with_backward(pool)).lower(*arguments).compile().memory_analysis()
        held = (
            memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        )
        runs["with backward"] = jitted(with_backward(pool), *arguments)
        rows[label] = race(runs) | {"its memory, MB": held / 1e6}
    columns = ["jaxpool", "onnxruntime", "with backward", "its memory, MB"]
    print_table("512 boxes of 8 to 160 pixels on 1x200x304x256 to 7x7, ms", rows, columns)


def report() -> None:
    adaptive_and_unpool()
    regions()
