"""Fast, exact pooling for JAX."""

from jaxpool._window.explain import explain
from jaxpool._window.functions import avg_pool, lp_pool, max_pool, min_pool, sum_pool
from jaxpool._window.spec import PoolSpec

__version__ = "0.1.0"

__all__ = [
    "PoolSpec",
    "avg_pool",
    "explain",
    "lp_pool",
    "max_pool",
    "min_pool",
    "sum_pool",
]
