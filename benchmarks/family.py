"""Adaptive pooling and unpooling beside PyTorch."""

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


def report() -> None:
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
