"""Fast, exact pooling for JAX."""

import importlib
from typing import TYPE_CHECKING

from jaxpool import interop
from jaxpool._kernels.native.library import register_native_kernels
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._ops.blur import blur_pool
from jaxpool._ops.explain import explain
from jaxpool._ops.fractional import fractional_max_pool
from jaxpool._ops.gem import gem_pool
from jaxpool._ops.global_pool import global_pool
from jaxpool._ops.pyramid import pyramid_pool
from jaxpool._ops.quantized import quantized_avg_pool
from jaxpool._ops.roi import multiscale_roi_align, roi_align, roi_pool
from jaxpool._ops.stochastic import stochastic_pool
from jaxpool._ops.unpool import max_unpool
from jaxpool._rows.attention import attention_pool
from jaxpool._rows.converters import (
    lengths_to_mask,
    lengths_to_offsets,
    lengths_to_segment_ids,
    offsets_to_lengths,
    offsets_to_segment_ids,
    segment_ids_to_lengths,
    segment_ids_to_offsets,
)
from jaxpool._rows.functions import ragged_pool, segment_pool, segment_softmax, sequence_pool
from jaxpool._rows.packing import pack, unpack
from jaxpool._rows.segment_ops import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
)
from jaxpool._rows.span_pool import span_pool
from jaxpool._sharded.blocks import pool_block
from jaxpool._sharded.convolution import sharded_conv
from jaxpool._sharded.distribute import distribute
from jaxpool._sharded.exchange import halo_exchange
from jaxpool._sharded.functions import sharded_global_pool, sharded_max_unpool, sharded_pool
from jaxpool._sharded.padded import PaddedArray
from jaxpool._sharded.plan import HaloPlan, halo_plan
from jaxpool._sharded.upsampling import sharded_upsample
from jaxpool._window.any_mode import window_pool
from jaxpool._window.functions import avg_pool, lp_pool, max_pool, min_pool, sum_pool
from jaxpool._window.spec import PoolSpec

__version__ = "0.3.0"

if TYPE_CHECKING:
    from jaxpool import linen as linen
    from jaxpool import nnx as nnx
else:  # Type checkers skip this: given a `__getattr__`, they would accept any name.

    def __getattr__(name: str) -> object:
        """The layers load on first use, since they import Flax."""
        if name in ("nnx", "linen"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "HaloPlan",
    "PaddedArray",
    "PoolSpec",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "attention_pool",
    "avg_pool",
    "blur_pool",
    "distribute",
    "explain",
    "fractional_max_pool",
    "gem_pool",
    "global_pool",
    "halo_exchange",
    "halo_plan",
    "interop",
    "lengths_to_mask",
    "lengths_to_offsets",
    "lengths_to_segment_ids",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "multiscale_roi_align",
    "offsets_to_lengths",
    "offsets_to_segment_ids",
    "pack",
    "pool_block",
    "pyramid_pool",
    "quantized_avg_pool",
    "ragged_pool",
    "register_native_kernels",
    "roi_align",
    "roi_pool",
    "segment_ids_to_lengths",
    "segment_ids_to_offsets",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_pool",
    "segment_prod",
    "segment_softmax",
    "segment_sum",
    "sequence_pool",
    "sharded_conv",
    "sharded_global_pool",
    "sharded_max_unpool",
    "sharded_pool",
    "sharded_upsample",
    "span_pool",
    "stochastic_pool",
    "sum_pool",
    "unpack",
    "window_pool",
]
