"""Windows far from the usual layers, and the newer window features, each beside the plain way."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import ndimage

import jaxpool
from benchmarks import filters
from benchmarks.timing import jitted, print_table, race, require_agreement, with_backward

Functions = dict[str, Callable[[Array], Array]]


def _noise(*shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _times(x: Array, functions: Functions, on_host: Any = None) -> dict[str, float]:
    """Forward, and as "+" with backward. `on_host` is SciPy's call."""
    contenders = {name: jitted(function, x) for name, function in functions.items()}
    for name, function in functions.items():
        contenders[f"{name} +"] = jitted(with_backward(function), x, contenders[name]())
    return race(contenders | {"peer": on_host} if on_host else contenders, turns=3)


def _beside(x: Array, ours: Callable[[Array], Array], peer: Callable[[Array], Array]) -> Any:
    require_agreement("a cliff", jax.jit(ours)(x), jax.jit(peer)(x), 1e-4)
    return _times(x, {"jaxpool": ours, "peer": peer})


def _rolling() -> None:
    x, rows = _noise(1_000_000), {}
    filters = {"max": ndimage.maximum_filter1d, "mean": ndimage.uniform_filter1d, "std": None}
    for mode, scipys in filters.items():
        for window in (100, 1000, 10_000):
            pool = partial(jaxpool.window_pool, mode=mode, window_shape=window, axes=0)
            peer = scipys and partial(scipys, np.asarray(x), window)
            if peer:
                require_agreement(mode, pool(x), peer()[window // 2 : 1 - window // 2], 1e-4)
            rows[f"{mode}, window {window}"] = _times(x, {"jaxpool": pool}, peer)
    print_table(
        "Rolling over 10^6 samples, beside SciPy, ms", rows, ["jaxpool", "peer", "jaxpool +"]
    )


def _plain_ways() -> None:
    rows = {}
    for shape, axes in (((1, 2**20, 1), (1,)), ((32, 512, 7, 7), (2, 3))):
        pair = partial(jaxpool.global_pool, axes=axes), partial(jnp.mean, axis=axes)
        rows[f"global mean of {shape}; jnp.mean"] = _beside(_noise(*shape), *pair)
    for dilation in (1, 10_000):
        norm = partial(jaxpool.lp_pool, window_shape=2, dilation=dilation, axes=0)
        pair = norm, partial(norm, implementation="reference")
        rows[f'L2 k2, dilation {dilation}; "reference"'] = _beside(_noise(200_000), *pair)
    stem = _noise(8, 112, 112, 64)
    pool = partial(jaxpool.max_pool, window_shape=(3, 3), strides=2, padding=1)
    rows['"xla" on the stem; "native"'] = _beside(stem, partial(pool, implementation="xla"), pool)
    rows["blur_pool on the stem; depthwise convolution"] = _beside(
        stem, jaxpool.blur_pool, filters.blur
    )
    smooth = partial(jaxpool.window_pool, window_shape=(15, 15))
    rows["logsumexp k15 on 8x56x56x64; the log of a sum, which can overflow"] = _beside(
        _noise(8, 56, 56, 64), partial(smooth, mode="logsumexp"),
        lambda x: jnp.log(lax.reduce_window(jnp.exp(x), 0.0, lax.add, (1, 15, 15, 1))),
    )  # fmt: skip
    image = _noise(1, 1024, 1024, 1)
    median = partial(jaxpool.window_pool, mode="median", window_shape=(3, 3), padding="REFLECT")
    scipys = partial(ndimage.median_filter, np.asarray(image), (1, 3, 3, 1), mode="mirror")
    require_agreement("median", median(image), scipys(), 0)
    rows["median 3x3 on 1024x1024; SciPy"] = _times(image, {"jaxpool": median}, scipys)
    print_table("Beside the plain way, ms", rows, ["jaxpool", "peer", "jaxpool +", "peer +"])


def _features() -> None:
    rows = {}
    for shape, side, stride in (
        ((8, 112, 112, 64), 3, 2), ((8, 56, 56, 64), 3, 1), ((4, 721, 1440, 1), 5, 1),
        ((2, 256, 256, 16), 31, 1),
    ):  # fmt: skip
        pool = partial(jaxpool.window_pool, window_shape=(side, side), strides=stride)
        variants: Functions = {
            "mean": partial(pool, mode="mean", padding=side // 2),
            "wrap": partial(pool, mode="mean", padding="CIRCULAR"),
            "std": partial(pool, mode="std", padding=side // 2),
            "max": partial(pool, mode="max", padding=side // 2),
            "reflect": partial(pool, mode="max", padding="REFLECT"),
        }
        rows[f"k{side} s{stride}, {'x'.join(map(str, shape))}"] = _times(_noise(*shape), variants)
    print_table('A wrapped mean, std and a reflected max, ms; "+" is with backward', rows)


def report() -> None:
    _rolling()
    _plain_ways()
    _features()
