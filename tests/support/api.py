"""One call of every public function on an array `[batch, height, width, channels]`.

Other arguments follow from the array's shape, so that any of its sizes may be symbolic. Results
start with the batch and end with the channels, but for those in `FLAT`.
"""

import jax
import jax.numpy as jnp

import jaxpool as jp


def _numbers(count):
    return jax.lax.iota(jnp.int32, count)


def lengths(x):
    return (_numbers(x.shape[0]) * 3 + 1) % x.shape[1]


def ids(x, count=3):
    return jnp.broadcast_to(_numbers(x.shape[1]) * 2 % (count + 1) - 1, x.shape[:2])


def offsets(x):
    return jnp.stack([0 * lengths(x), lengths(x) // 2, lengths(x)], -1)


def mask(x):
    return (_numbers(x.shape[1]) % 3 != 1)[None, :, None, None]


def boxes(x):
    """For each image, as many as it has columns."""
    left = _numbers(x.shape[2]).astype(x.dtype) - 1.3
    found = jnp.stack([left, left / 2, left + 3.1, 2 * left + 4], -1)
    return jnp.broadcast_to(found, (x.shape[0], *found.shape))


def _unpool(x):
    return jp.max_unpool(*jp.max_pool(x, (2, 2), 2, "SAME", return_indices=True), x.shape[1:3])


def _quantized(x):
    steps = (100 * x).astype(jnp.uint8)
    return jp.quantized_avg_pool(
        steps, (2, 2), 2, "SAME", scale=x.max() / 100, zero_point=3, dtype=x.dtype
    )


def _flat_roi_align(x):
    images = _numbers(x.shape[0] * x.shape[2]) % x.shape[0]
    return jp.roi_align(x, jax.lax.collapse(boxes(x), 0, 2), 2, batch_indices=images)


def _multiscale(x):
    """With boxes that depend on `x`, so that their gradient counts."""
    moved = boxes(x) + x.mean((1, 2, 3))[:, None, None]
    return jp.multiscale_roi_align(
        [x, x.sum(1, keepdims=True)], moved, 2, spatial_scales=(1, 0.5), canonical_size=4,
        canonical_level=1, differentiable_boxes=True,
    )  # fmt: skip


def _repacked(x):
    values, bounds = jp.pack(x, lengths=lengths(x))
    return jp.unpack(values, bounds, x.shape[1])[0]


def _converted(x):
    """Lengths become offsets and ids, and those lengths again."""
    sizes, total = lengths(x), x.shape[0] * x.shape[1]
    ends = jp.segment_ids_to_offsets(jp.lengths_to_segment_ids(sizes, total), x.shape[0])
    marks = jp.offsets_to_segment_ids(jp.lengths_to_offsets(jp.offsets_to_lengths(ends)), total)
    sizes = jp.segment_ids_to_lengths(marks, x.shape[0])
    return jnp.where(jp.lengths_to_mask(sizes, x.shape[1])[..., None, None], x, 0)


CALLS = {
    "max_pool": lambda x: jp.max_pool(x, (3, 3), 2, "SAME"),
    "min_pool": lambda x: jp.min_pool(x, (2, 2), 2, 1, ceil_mode=True, mask=mask(x), empty=0),
    "avg_pool": lambda x: jp.avg_pool(x, (3, 2), (1, 2), "SAME", False),
    "sum_pool": lambda x: jp.sum_pool(x, (2, 2), (2, 1), [(1, 2), (1, 1)], dilation=(2, 1)),
    "lp_pool": lambda x: jp.lp_pool(x, (3, 2), 2, "SAME", p=3),
    "max_pool-wrap": lambda x: jp.max_pool(x, (3, 2), 2, "CIRCULAR"),
    "avg_pool-lengths": lambda x: jp.avg_pool(x, 3, 2, "SAME", axes=1, lengths=lengths(x)),
    "window_pool-std": lambda x: jp.window_pool(x, "std", (3, 2), 2, "SAME", mask=mask(x)),
    "window_pool-stages": lambda x: jp.window_pool(x, "logsumexp", (5, 2), 2, "SAME"),
    "window_pool-median": lambda x: jp.window_pool(
        x, "median", (2, 2), 2, "SAME", footprint=[[1, 1], [0, 1]]
    ),
    "blur_pool": lambda x: jp.blur_pool(x, (3, 2)),
    "max_unpool": _unpool,
    "global_pool-max": lambda x: jp.global_pool(x, "max"),
    "global_pool-mean": lambda x: jp.global_pool(x),
    "global_pool-std": lambda x: jp.global_pool(x, "std", mask=mask(x)),
    "gem_pool": lambda x: jp.gem_pool(x),
    "adaptive_avg_pool": lambda x: jp.adaptive_avg_pool(x, (5, None)),
    "adaptive_max_pool": lambda x: jp.adaptive_max_pool(x, (3, 4)),
    "pyramid_pool": lambda x: jp.pyramid_pool(x, (1, 3), "mean"),
    "stochastic_pool-drawn": lambda x: jp.stochastic_pool(
        x, (2, 2), 2, "SAME", key=jax.random.key(0)
    ),
    "stochastic_pool-expected": lambda x: jp.stochastic_pool(x, (2, 2), 2, "SAME", key=None),
    "fractional_max_pool": lambda x: jp.fractional_max_pool(x, (2, 1), 3, key=jax.random.key(0)),
    "quantized_avg_pool": _quantized,
    "roi_pool": lambda x: jp.roi_pool(x, boxes(x), 2),
    "roi_align": lambda x: jp.roi_align(x, boxes(x), 2),
    "multiscale_roi_align": _multiscale,
    "roi_align-flat": _flat_roi_align,
    "sequence_pool-max": lambda x: jp.sequence_pool(x, "max", lengths=lengths(x), axis=1),
    "sequence_pool-last": lambda x: jp.sequence_pool(x, "last", mask=mask(x), axis=1),
    "ragged_pool": lambda x: jp.ragged_pool(x, offsets(x), "mean", empty=1),
    "segment_pool-min": lambda x: jp.segment_pool(x, ids(x), 3, "min"),
    "segment_pool-many": lambda x: jp.segment_pool(x, ids(x, x.shape[2]), x.shape[2], "logsumexp"),
    "segment_pool-rows": lambda x: jp.segment_pool(
        x, ids(x), 3, rows=ids(x, 2), scores=ids(x, 4), mask=mask(x)
    ),
    "ragged_pool-several": lambda x: sum(
        jp.ragged_pool(x, offsets(x), ("max", "std"), rows=ids(x, 2), eps=1.0)
    ),
    "span_pool": lambda x: jp.span_pool(x, offsets(x)[:, :2] // 2, offsets(x)[:, 1:]),
    "segment_softmax": lambda x: jp.segment_softmax(x, ids(x), 3),
    "attention_pool": lambda x: jp.attention_pool(x, _numbers(x.shape[3]).astype(x.dtype)),
    "pack-unpack": _repacked,
    "converters": _converted,
}
FLAT = {"roi_align-flat", "pack-unpack"}
