"""What the layers of `jaxpool.nnx` and `jaxpool.linen` share: their arguments, and their checks.

Linen's interceptors, `tabulate` and name scopes, and NNX's `capture`, see only the methods in a
module's own class body. So each public layer names its `__call__` there, rather than inherit it.
"""

from jaxpool._layers.adaptive import AdaptiveAvgPool, AdaptiveMaxPool, PyramidPool
from jaxpool._layers.filters import BlurPool, WindowPool
from jaxpool._layers.global_pool import GlobalPool
from jaxpool._layers.learned import AttentionPool, GeM
from jaxpool._layers.roi import RoIAlign, RoIPool
from jaxpool._layers.sequence import SequencePool
from jaxpool._layers.sharded import ShardedPool
from jaxpool._layers.unpool import MaxUnpool
from jaxpool._layers.window import AvgPool, LpPool, MaxPool, MinPool, StochasticPool, SumPool

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AttentionPool",
    "AvgPool",
    "BlurPool",
    "GeM",
    "GlobalPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MinPool",
    "PyramidPool",
    "RoIAlign",
    "RoIPool",
    "SequencePool",
    "ShardedPool",
    "StochasticPool",
    "SumPool",
    "WindowPool",
]
