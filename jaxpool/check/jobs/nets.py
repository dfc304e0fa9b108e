"""Training steps of three small nets, with jaxpool's pooling, the plain way's, and none."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool.check.jobs.base import Function, Job, Shape
from jaxpool.check.jobs.inputs import noise
from jaxpool.check.jobs.windows import windows


def _convolve(x: Array, kernels: Iterator[Array], stride: int = 1) -> Array:
    layout = f"N{'DHW'[2 - x.ndim :]}C"
    numbers = layout, f"{layout[1:-1]}IO", layout
    kernel, strides = next(kernels).astype(x.dtype), (stride,) * (x.ndim - 2)
    return lax.conv_general_dilated(x, kernel, strides, "SAME", dimension_numbers=numbers)


def _vgg(x: Array, kernels: Iterator[Array], pool: Function) -> Array:
    for _ in range(3):
        x = pool(jax.nn.relu(_convolve(x, kernels)))
    return x


def _resnet(x: Array, kernels: Iterator[Array], pool: Function) -> Array:
    x = pool(jax.nn.relu(_convolve(x, kernels, 2)))
    for _ in range(2):
        x = jax.nn.relu(x + _convolve(jax.nn.relu(_convolve(x, kernels)), kernels))
    return x.mean((1, 2))


def _unet(x: Array, kernels: Iterator[Array], pool: Function) -> Array:
    skip = jax.nn.relu(_convolve(x, kernels))
    x = jax.nn.relu(_convolve(pool(skip), kernels))
    x = jnp.concatenate([x.repeat(2, 1).repeat(2, 2).repeat(2, 3), skip], -1)
    return _convolve(x, kernels)


def _step(net: Function, shapes: list[Shape], layer: Job) -> Job:
    """Makes the job of one training step of `net`. Its result is the update that gradient descent
    makes to the parameters, as one vector.
    """
    ends = list(itertools.accumulate(map(math.prod, shapes)))

    def update(pool: Function, x: Array, parameters: Array, **more: Any) -> Array:
        def loss(parameters: Array) -> Array:
            parts = zip(jnp.split(parameters, ends[:-1]), shapes, strict=True)
            kernels = (part.reshape(shape) / math.prod(shape[:-1]) ** 0.5 for part, shape in parts)
            return jnp.square(net(x, kernels, partial(pool, **more)).astype(jnp.float32)).mean()

        return -0.01 * jax.grad(loss)(parameters)

    def subsample(x: Array) -> Array:
        return lax.slice(x, (0,) * x.ndim, x.shape, (1, *[2] * (x.ndim - 2), 1))

    return Job(
        partial(update, layer.call),
        lambda _: {"parameters": 4 * noise((ends[-1],), 4) - 2},
        plain=partial(update, layer.spec.by_reduce_window),
        peers={"Flax": lambda linen, **more: partial(update, layer.spec.in_flax(linen), **more)},
        yardsticks={"no pooling": partial(update, subsample)},
        is_step=True,
    )


def vgg() -> Job:
    return _step(_vgg, [(3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 128)], windows("max", (2, 2), 2))


def resnet() -> Job:
    return _step(_resnet, [(7, 7, 3, 64), *[(3, 3, 64, 64)] * 4], windows("max", (3, 3), 2, 1))


def unet() -> Job:
    shapes: list[Shape] = [(3, 3, 3, 4, 16), (3, 3, 3, 16, 16), (1, 1, 1, 32, 3)]
    return _step(_unet, shapes, windows("max", (2, 2, 2), 2))
