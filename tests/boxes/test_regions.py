"""`roi_pool` and `roi_align` against onnxruntime and finite differences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.conformance import assert_close, assert_same
from support.runtime import make_node, run_node
from support.transformed import distinct_values
from support.versions import enable_x64

from jaxpool import roi_align, roi_pool

X = distinct_values((2, 13, 17, 3)) - np.float32(0.6)
AWKWARD = [[5, 5, 5, 5], [-30, -20, -9, -8], [-60, -50, 90, 70], [9, 9, 3, 2], [1, 3, 5, 7]]
_CORNERS = np.random.default_rng(0).uniform(-6, 30, (20, 2))
_RANDOM = np.hstack([_CORNERS, _CORNERS + np.random.default_rng(1).uniform(0, 30, (20, 2))])
BOXES = np.float32([*AWKWARD, *_RANDOM])
IMAGES = np.arange(len(BOXES)) % 2
VARIANTS = {
    "pool": roi_pool,
    "mean": roi_align,
    "mean-at-once": functools.partial(roi_align, implementation="xla:gpu"),
    "max": functools.partial(roi_align, mode="max", sampling_ratio=0),
    "max_sample": functools.partial(roi_align, mode="max_sample", aligned=False),
}
each_variant = pytest.mark.parametrize("pool", VARIANTS.values(), ids=VARIANTS)


def in_runtime(node, x, *rest):
    return run_node(node, np.moveaxis(x, -1, 1).copy(), *rest)[0].transpose(0, 2, 3, 1)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(
    ("ratio", "formulation"), [(0, None), (3, "reference"), (2, "xla:gpu"), (0, "xla:tpu")]
)
@pytest.mark.parametrize("aligned", [True, False])
def test_align_matches_onnxruntime(aligned, ratio, formulation, mode):
    node = make_node(
        "RoiAlign",
        3,
        mode=mode,
        output_height=3,
        output_width=4,
        sampling_ratio=ratio,
        spatial_scale=0.5,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    options = {"spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned, "mode": mode}
    options["implementation"] = formulation
    pool = jax.jit(lambda x, b, i: roi_align(x, b, (3, 4), batch_indices=i, **options))
    assert_close(pool(X, BOXES, IMAGES), in_runtime(node, X, BOXES, IMAGES))


def test_pool_matches_onnxruntime():
    node = make_node("MaxRoiPool", 2, pooled_shape=(3, 4), spatial_scale=0.5)
    pool = jax.jit(lambda x, b, i: roi_pool(x, b, (3, 4), batch_indices=i, spatial_scale=0.5))
    rois = np.float32(np.c_[IMAGES, BOXES])
    assert_same(pool(X, BOXES, IMAGES), in_runtime(node, X, rois))


@pytest.mark.parametrize("bins", [7, 14])
def test_pool_has_onnxruntimes_bin_edges_at_every_width(bins):
    x = np.float32(np.stack([np.arange(410), -np.arange(410)], -1))[None, None]
    rois = np.float32([[0, 0, 0, width, 0] for width in range(400)])
    expected = in_runtime(make_node("MaxRoiPool", 2, pooled_shape=(1, bins)), x, rois)
    assert_same(roi_pool(x, rois[:, 1:], (1, bins)), expected)


def test_max_sample_is_the_largest_of_the_finer_bins():
    node = make_node("RoiAlign", 3, output_height=6, output_width=6, sampling_ratio=1)
    samples = in_runtime(node, X, BOXES, IMAGES).reshape(-1, 3, 2, 3, 2, 3)
    assert_close(
        roi_align(X, BOXES, 3, batch_indices=IMAGES, mode="max_sample"), samples.max((2, 4))
    )


@each_variant
def test_derivatives_match_finite_differences(pool):
    with enable_x64():
        x, v = np.float64(X), np.random.default_rng(0).standard_normal(X.shape)
        loss = jax.jit(lambda x: jnp.sin(pool(x, BOXES, 2, batch_indices=IMAGES)).sum())
        expected = (loss(x + 2e-6 * v) - loss(x - 2e-6 * v)) / 4e-6
        found = np.vdot(jax.grad(loss)(x), v), jax.jvp(loss, (x,), (v,))[1]
        np.testing.assert_allclose(found, [expected] * 2, rtol=1e-6)


@each_variant
def test_padding_and_absurd_boxes_give_zeros_and_no_gradient(pool):
    x = jnp.full((1, 4, 4, 2), jnp.nan, jnp.bfloat16)
    boxes = np.float32([[0, 0, 3, 3]] * 2 + [[np.nan, 0, 3, np.inf], [1e3, 1e3, 1e9, 1e9]])

    @jax.jit
    def run(images):
        y, pull_back = jax.vjp(lambda x: pool(x, boxes, 2, batch_indices=images), x)
        return y, *pull_back(jnp.full_like(y, jnp.nan))

    y, gradient = run(np.int32([-1, -5, 0, 0]))
    assert y.dtype == gradient.dtype == jnp.bfloat16
    assert not y.any() and not gradient.any()


def test_pool_ties_nan_and_integers():
    x = jnp.float32([[7, 7, 2, np.nan], [7, 7, np.nan, 9]])[None, ..., None]
    y, pull_back = jax.vjp(lambda x: roi_pool(x, [[0, 0, 3, 1]], (1, 2)), x)
    assert_same(y.ravel(), [7, np.nan])
    assert_same(pull_back(jnp.ones_like(y))[0].ravel(), [1, 0, 0, 1, 0, 0, 0, 0])
    big = jnp.int32([2**30 + 1, 2**30]).reshape(1, 1, 2, 1)
    assert roi_pool(big, [[0, 0, 1, 0]], 1).item() == 2**30 + 1


def test_boxes_per_image():
    stacked = roi_align(X, BOXES[:24].reshape(12, 2, 4).swapaxes(0, 1), 2)
    node = make_node("RoiAlign", 3, output_height=2, output_width=2, sampling_ratio=2)
    assert_close(
        stacked.swapaxes(0, 1).reshape(24, 2, 2, 3), in_runtime(node, X, BOXES, IMAGES)[:24]
    )


def test_several_chunks_of_boxes():
    x = np.tile(X, 100)
    node = make_node("RoiAlign", 3, output_height=7, output_width=7)
    y = roi_align(x, BOXES, 7, batch_indices=IMAGES, sampling_ratio=-1)
    assert_close(y, in_runtime(node, x, BOXES, IMAGES))


@pytest.mark.parametrize("pool", [roi_pool, roi_align])
def test_memory_does_not_grow_with_boxes_times_the_map(pool):
    x, boxes = (jax.ShapeDtypeStruct(s, jnp.float32) for s in ((1, 200, 304, 256), (512, 4)))
    program = jax.jit(jax.grad(lambda x, boxes: (pool(x, boxes, 7) ** 2).sum())).lower(x, boxes)
    assert program.compile().memory_analysis().temp_size_in_bytes < 300e6
