"""What the layers of `jaxpool.nnx` and `jaxpool.linen` share: their arguments, and their checks.

Linen's interceptors, `tabulate` and name scopes, and NNX's `capture`, see only the methods in a
module's own class body. So each public layer names its `__call__` there, rather than inherit it.
"""

from jaxpool._layers.adaptive import AdaptiveAvgPool, AdaptiveMaxPool, PyramidPool
from jaxpool._layers.embedding import EmbeddingBag
from jaxpool._layers.filters import BlurPool, WindowPool
from jaxpool._layers.fractional import FractionalMaxPool
from jaxpool._layers.global_pool import GlobalPool
from jaxpool._layers.learned import AttentionPool, AttentiveStatisticsPool, GeM
from jaxpool._layers.roi import MultiScaleRoIAlign, RoIAlign, RoIPool
from jaxpool._layers.sequence import RaggedPool, SegmentPool, SequencePool
from jaxpool._layers.sharded import ShardedPool
from jaxpool._layers.unpool import MaxUnpool
from jaxpool._layers.window import AvgPool, LpPool, MaxPool, MinPool, StochasticPool, SumPool

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AttentionPool",
    "AttentiveStatisticsPool",
    "AvgPool",
    "BlurPool",
    "EmbeddingBag",
    "FractionalMaxPool",
    "GeM",
    "GlobalPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MinPool",
    "MultiScaleRoIAlign",
    "PyramidPool",
    "RaggedPool",
    "RoIAlign",
    "RoIPool",
    "SegmentPool",
    "SequencePool",
    "ShardedPool",
    "StochasticPool",
    "SumPool",
    "WindowPool",
]
