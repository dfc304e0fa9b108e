"""Boxes of every rank, on one level or several, against NumPy and torchvision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import recorded
from support.conformance import assert_close, random_values
from support.transformed import distinct_values
from support.versions import enable_x64

import jaxpool
from jaxpool.check.oracles import boxes as box_oracle

PYRAMID = {"canonical_size": 5, "canonical_level": 1}
ADAPTIVE = {"sampling_ratio": 0}
# The levels' shapes, their scales, the bins, and other arguments.
CASES = {
    "1-D": ([(2, 19, 5)], [0.5], (3,), ADAPTIVE | {"aligned": False}),
    "3-D": ([(2, 4, 6, 7, 3)], [(0.25, 0.5, 1)], (2, 1, 3), {}),
    "3-D pool": ([(1, 4, 6, 7, 3)], [(0.25, 0.5, 1)], (2, 1, 3), {"mode": "pool"}),
    "pyramid": ([(2, 12, 9, 4), (2, 6, 5, 4), (2, 3, 3, 4)], [1, 0.5, 0.25], (2, 3), PYRAMID),
    "sensitive": ([(2, 7, 9, 12)], [1], (2, 3), {"position_sensitive": True, "aligned": False}),
    "3-D max": ([(1, 3, 4, 5, 2)], [0.5], (1, 2, 2), {"mode": "max"} | ADAPTIVE),
    "1-D sensitive pyramid": (
        [(2, 12, 6), (2, 6, 6)],
        [1, 0.5],
        (3,),
        PYRAMID | {"position_sensitive": True, "mode": "max_sample", "sampling_ratio": 3},
    ),
}


def random_boxes(shape, scale, count=10):
    """Some overhang the map, one is inside out, and the last is padding."""
    rng, extent = np.random.default_rng(0), (np.array(shape[1:-1]) / scale)[::-1]
    sizes = rng.uniform(0.05, 1.1, (count, 1)) * rng.uniform(0.7, 1.3, (count, len(extent)))
    corners = rng.uniform(-0.15, 1.15 - sizes.clip(0, 1))
    sizes[0, 0] *= -1
    images = np.append(np.arange(count - 1) % shape[0], -1)
    return np.float32(np.hstack([corners * extent, (corners + sizes) * extent])), images


def pooling(scales, bins, options, **more):
    def pool(levels, boxes, images):
        given = options | more | {"batch_indices": images}
        if len(levels) > 1:
            return jaxpool.multiscale_roi_align(levels, boxes, bins, spatial_scales=scales, **given)
        if options.get("mode") == "pool":
            del given["mode"]
            return jaxpool.roi_pool(*levels, boxes, bins, spatial_scale=scales[0], **given)
        return jaxpool.roi_align(*levels, boxes, bins, spatial_scale=scales[0], **given)

    return pool


def check(levels, scales, bins, options, implementation, count=10):
    boxes, images = random_boxes(levels[0].shape, scales[0], count)
    expected = box_oracle.pool(levels, boxes, images, bins, scales, **options)
    pool = pooling(scales, bins, options, implementation=implementation)

    @jax.jit
    def run(levels, boxes, images):
        y, pull_back = jax.vjp(lambda levels: pool(levels, boxes, images), levels)
        cotangent = box_oracle.cotangent(y).astype(y.dtype)
        return (y, *pull_back(cotangent)), pool(levels, boxes, images)

    with_gradient, alone = run(levels, boxes, images)
    jax.tree.map(assert_close, (with_gradient, alone), (expected, expected[0]))


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    ("case", "formulation"),
    [
        *[(case, None) for case in CASES if case != "3-D max"],
        ("pyramid", "reference"),
        *[extended(case, "reference") for case in ("1-D", "3-D pool", "3-D max", "sensitive")],
        *[extended(case, "xla:gpu") for case in ("3-D", "3-D pool", "pyramid", "sensitive")],
    ],
)
def test_values_and_gradients_match_numpy(case, formulation):
    shapes, *arguments = CASES[case]
    check([distinct_values(shape) - np.float32(0.4) for shape in shapes], *arguments, formulation)


@pytest.mark.parametrize("formulation", [None, "xla", "xla:gpu"])
def test_ties_nan_and_infinities_in_a_max(formulation):
    x = random_values(np.random.default_rng(0), (1, 7, 9, 83), special=True)
    x[..., 0] = -np.inf
    check([x], [1], (2, 3), {"mode": "pool"}, formulation)


@pytest.mark.parametrize("options", [{"mode": "pool"}, ADAPTIVE], ids=["pool", "align"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 21, 37, 275), "float32"),
        extended((1, 9, 11, 9, 130), "bfloat16"),
        extended((2, 700, 261), "float64"),
        extended((1, 30, 41, 73), "float16"),
        extended((1, 150, 140, 3), "float32"),
    ],
)
def test_native_kernels_over_several_tiles(native, shape, dtype, options):
    with enable_x64(dtype == "float64"):
        x = random_values(np.random.default_rng(0), shape, dtype)
        check([x], [1], (2,) * (len(shape) - 2), options, "native", count=6)


def test_native_position_sensitive_bins_over_several_tiles(native):
    x = random_values(np.random.default_rng(0), (1, 17, 19, 6 * 67))
    check([x], [1], (2, 3), {"position_sensitive": True}, "native", count=6)


@pytest.mark.parametrize("case", recorded.cases("torchvision"), ids=lambda case: case["name"])
def test_values_and_gradients_match_torchvision(case):
    def arrays(tensors):
        return [np.float32(tensor["values"]).reshape(tensor["shape"]) for tensor in tensors]

    def pool(*levels):
        first = levels if len(levels) > 1 else levels[0]
        given = case["options"] | {"batch_indices": case["batch_indices"]}
        return getattr(jaxpool, case["function"])(first, np.float32(case["boxes"]), **given)

    @jax.jit
    def run(levels):
        y, pull_back = jax.vjp(pool, *levels)
        return [y, *pull_back(jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))]

    expected = arrays([case["output"], *case["gradients"]])
    jax.tree.map(assert_close, run(arrays(case["inputs"])), expected)


def differences(function, at, step=1e-6):
    steps = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([function(at + s) - function(at - s) for s in steps], at.shape) / (2 * step)


@pytest.mark.parametrize(
    ("case", "formulation"),
    [
        *[(case, None) for case in ("1-D", "pyramid")],
        *[extended(case, None) for case in ("3-D", "sensitive", "1-D sensitive pyramid")],
        *[extended(case, "reference") for case in ("1-D", "1-D sensitive pyramid")],
        extended("sensitive", "xla:gpu"),
    ],
)
def test_the_boxes_gradient_matches_differences_of_numpy(case, formulation):
    shapes, scales, bins, options = CASES[case]
    levels = [np.float64(distinct_values(shape)) for shape in shapes]
    boxes, images = random_boxes(shapes[0], scales[0], 5)
    pool = pooling(scales, bins, options, differentiable_boxes=True, implementation=formulation)

    def loss(y):
        return (y * box_oracle.cotangent(y)).sum()

    expected = differences(
        lambda boxes: loss(box_oracle.pool(levels, boxes, images, bins, scales, **options)[0]),
        np.float64(boxes),
    )
    assert expected.any()
    with enable_x64():
        found = jax.jit(jax.grad(lambda b: loss(pool(levels, b, images))))(np.float64(boxes))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_second_derivatives_in_the_map_and_the_boxes():
    x = np.float64(distinct_values((1, 5, 6, 2)))
    both = np.append(x, [0.3, 0.9, 4.4, 3.7])

    def loss(both):
        maps, box = both[:-4].reshape(x.shape), both[None, -4:]
        return jnp.sin(jaxpool.roi_align(maps, box, 2, differentiable_boxes=True)).sum()

    change = np.random.default_rng(0).standard_normal(both.shape)
    with enable_x64():
        gradient = jax.jit(jax.grad(loss))
        expected = (gradient(both + 1e-6 * change) - gradient(both - 1e-6 * change)) / 2e-6
        np.testing.assert_allclose(jax.jit(jax.hessian(loss))(both) @ change, expected, atol=1e-7)


@pytest.mark.parametrize("asked", [False, True])
def test_boxes_get_a_gradient_only_on_request_and_none_as_padding(asked):
    x = np.arange(4, dtype=np.float32)[None, :, None]
    pool = functools.partial(jaxpool.roi_align, x, output_shape=1, differentiable_boxes=asked)
    gradient = jax.jit(jax.grad(lambda boxes: pool(boxes).sum()))(np.float32([[1, 3], [np.nan, 3]]))
    assert gradient.tolist() == [[0.5 * asked] * 2, [0, 0]]


def test_the_native_kernels_do_not_copy_a_pyramid(native):
    levels = [jax.ShapeDtypeStruct((1, 200 >> at, 304 >> at, 256), "float32") for at in range(4)]
    scales, boxes = [1 / 4, 1 / 8, 1 / 16, 1 / 32], jax.ShapeDtypeStruct((512, 4), "float32")

    def both(levels, boxes):
        y, pull_back = jax.vjp(lambda x: pooling(scales, 7, {})(x, boxes, None), levels)
        return y, pull_back(y)

    assert jax.jit(both).lower(levels, boxes).compile().memory_analysis().temp_size_in_bytes < 1e6


MAP, BOX = np.ones((1, 4, 4, 6), np.float32), np.float32([[0, 0, 2, 2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": {"0": MAP}}, r"`features` must be a list.*values\(\)"),
        ({"features": []}, "`features` is empty"),
        ({"features": [MAP, MAP[..., :1]]}, r"`features\[1\]`.*same images, channels and dtype"),
        ({"features": [MAP, np.float16(MAP)]}, r"`features\[1\]` is float16"),
        ({"features": [MAP, MAP[:, :0]]}, "no pixels"),
        ({"features": [MAP]}, "2 entries for 1 levels"),
        ({"boxes": np.zeros((1, 6))}, r"`features\[0\]` has shape.*depth"),
        ({"spatial_scales": (4, 8)}, "write 1/4 for a stride of 4"),
        ({"spatial_scales": 0.5}, "`spatial_scales`=0.5 must list"),
        ({"spatial_scales": (1, (1, 1, 1))}, "3 entries"),
        ({"canonical_size": 0}, "`canonical_size`"),
        ({"position_sensitive": True}, "has 6. Give it a multiple of 4"),
        ({"differentiable_boxes": "yes"}, "`differentiable_boxes`"),
        ({"mode": "max", "implementation": "native"}, 'only the "mean"'),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"features": [MAP, MAP], "boxes": BOX, "output_shape": 2, "spatial_scales": (1, 0.5)}
    with pytest.raises((TypeError, ValueError), match=message):
        jaxpool.multiscale_roi_align(**good | change)
