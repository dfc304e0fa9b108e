"""What every JAX transform is tried on. Each takes `[4, 8, 6, 2]` and keeps axis 0."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool

SHAPE = (4, 8, 6, 2)
_MASK = np.random.default_rng(0).random((8, 6, 1)) < 0.7
_BOXES = np.float32([[[0.3, 1.2, 4.6, 6.9], [-2, 3, 3, 11]]])
_IDS = [[2, 0, -1, 0, 2, 2, 0, 0]]

POOLS = {
    "max": lambda x: jaxpool.max_pool(x, (3, 3), 2, "SAME"),
    "max-xla": lambda x: jaxpool.max_pool(x, (4, 3), 1, implementation="xla"),
    "min-masked": lambda x: jaxpool.min_pool(x, (2, 2), mask=_MASK, empty=0, return_indices=True)[
        0
    ],
    "mean": lambda x: jaxpool.avg_pool(x, (3, 2), (1, 2), "SAME", False),
    "lp": lambda x: jaxpool.lp_pool(x, (3, 2), 2, p=3),
    "padded-max": lambda x: jaxpool.sequence_pool(x, "max", mask=_MASK.T[..., 0, :], axis=1),
    "ragged-sqrt": lambda x: jaxpool.ragged_pool(x, [[0, 3, 3, 7]], "sqrt", empty=1),
    "segment-min": lambda x: jaxpool.segment_pool(x, _IDS, 3, "min", implementation="xla"),
    "segment-std": lambda x: jaxpool.segment_pool(x, _IDS, 3, "std", weights=x[..., 0, 0]),
    "attention": lambda x: jaxpool.attention_pool(
        x, jnp.array([1.0, -2.0]), mask=_MASK[None, ..., 0]
    ),
    "softmax": lambda x: jaxpool.segment_softmax(x, _IDS, 3),
    "unpool": lambda x: jaxpool.max_unpool(
        *jaxpool.max_pool(x, (3, 2), 1, return_indices=True), (8, 6)
    ),
    "global-logsumexp": lambda x: jaxpool.global_pool(x, "logsumexp", mask=_MASK),
    "gem": lambda x: jaxpool.gem_pool(x, 2 + x.mean((1, 2))),
    "pyramid": lambda x: jaxpool.pyramid_pool(x, (1, 5)),
    "adaptive-mean": lambda x: jaxpool.adaptive_avg_pool(x, (5, 7)),
    "stochastic": jax.vmap(lambda x: jaxpool.stochastic_pool(x, (2, 2), key=jax.random.key(0))),
    "fractional": lambda x: jaxpool.fractional_max_pool(x, (3, 2), (5, 4), samples=[0.3, 0.8]),
    "roi-pool": lambda x: jaxpool.roi_pool(x, _BOXES.repeat(len(x), 0), 2),
    "roi-align": lambda x: jaxpool.roi_align(x, _BOXES.repeat(len(x), 0), 2, sampling_ratio=0),
}


def distinct_values(shape=SHAPE, seed=0):
    """Far enough apart that a finite difference changes no winner."""
    count = np.prod(shape)
    return (np.random.default_rng(seed).permutation(count).reshape(shape) / count + 0.1).astype(
        np.float32
    )
