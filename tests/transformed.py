"""The functions that every JAX transform is tried on. Each takes `[4, 8, 6, 2]` and keeps axis 0."""

import numpy as np

import jaxpool

SHAPE = (4, 8, 6, 2)
_MASK = np.random.default_rng(0).random((8, 6, 1)) < 0.7

POOLS = {
    "max": lambda x: jaxpool.max_pool(x, (3, 3), 2, "SAME"),
    "max-xla": lambda x: jaxpool.max_pool(x, (4, 3), 1, implementation="xla"),
    "min-masked": lambda x: jaxpool.min_pool(x, (2, 2), mask=_MASK, empty=0, return_indices=True)[
        0
    ],
    "mean": lambda x: jaxpool.avg_pool(x, (3, 2), (1, 2), "SAME", False),
    "lp": lambda x: jaxpool.lp_pool(x, (3, 2), 2, p=3),
}


def distinct_values(shape=SHAPE, seed=0):
    """Far enough apart that a finite difference changes no winner."""
    count = np.prod(shape)
    return (np.random.default_rng(seed).permutation(count).reshape(shape) / count + 0.1).astype(
        np.float32
    )
