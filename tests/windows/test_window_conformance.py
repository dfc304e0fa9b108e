"""Every implementation against the NumPy oracle."""

import numpy as np
import pytest
from support.conformance import check, random_problem, random_values
from support.versions import enable_x64

MODES = ["max", "min", "mean", "sum"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", MODES)
def test_random_geometry(formulation, mode, seed):
    x, options = random_problem(np.random.default_rng([seed, MODES.index(mode)]), mode)
    check(mode, x, formulation, **options)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3])
def test_norms(p):
    x, options = random_problem(np.random.default_rng(int(2 * p)), "lp")
    check("lp", x, **options | {"p": p})


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [
        *((dtype, mode) for dtype in ("float64", "bfloat16", "uint8") for mode in ("max", "mean")),
        *((dtype, mode) for dtype in ("float16", "int8", "bool") for mode in ("min", "sum")),
    ],
)
def test_dtypes(formulation, dtype, mode):
    rng = np.random.default_rng(list(f"{dtype} {mode}".encode()))
    x, options = random_problem(rng, mode, dtype, rank=1 if dtype == "bool" else 2)
    with enable_x64(dtype == "float64"):
        check(mode, x, formulation, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "implementation"), [("int16", None), ("int32", "reference")])
def test_wider_integers(implementation, dtype, mode):
    x, options = random_problem(np.random.default_rng(len(mode)), mode, dtype, rank=1)
    check(mode, x, implementation, **options)


@pytest.mark.parametrize("mode", ["max", "mean", "lp"])
@pytest.mark.parametrize("implementation", [None, "reference"])
def test_four_axes(implementation, mode):
    x = random_values(np.random.default_rng(0), (3, 4, 3, 4, 2))
    check(mode, x, implementation, window_shape=(2, 2, 1, 3), strides=(1, 2, 2, 1), padding="SAME")


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 90, 3), {"window_shape": (40,), "padding": "SAME"}),
        ((300, 9), {"window_shape": (260,), "strides": 3, "padding": 20}),
        ((38, 6, 8), {"window_shape": (35, 3), "padding": ((9, 9), (1, 1))}),
        ((17, 18, 9), {"window_shape": (16, 16), "padding": 1}),
        ((6, 7, 6, 9), {"window_shape": (4, 5, 3), "padding": 1}),
        ((5, 6, 3, 7, 2), {"window_shape": (3, 2), "strides": (2, 1), "axes": (3, 1)}),
        ((2, 2, 6, 7, 4), {"window_shape": (3, 3), "strides": 2, "axes": (2, 3)}),
        ((70, 140, 2), {"window_shape": (20, 64), "strides": (20, 64), "padding": "SAME"}),
    ],
    ids=[
        "long",
        "wide-winner",
        "long-outer",
        "16x16",
        "deep",
        "scattered-axes",
        "blocked",
        "coarse",
    ],
)
def test_special_shapes(formulation, mode, shape, options):
    check(mode, random_values(np.random.default_rng(1), shape), formulation, **options)


@pytest.mark.parametrize("window", [2, 40, 600])
def test_nan_survives_in_a_large_array(formulation, window):
    """XLA treats large reductions differently from small ones."""
    x = random_values(np.random.default_rng(0), (2, 600, 37))
    x[:, 7::50] = np.nan
    check("min", x, formulation, window_shape=(window,), strides=window)


@pytest.mark.parametrize(
    "options",
    [{"window_shape": (40,), "padding": "SAME"}, {"window_shape": (2,), "dilation": 70}],
    ids=["long", "dilated"],
)
def test_far_reaching_norms(options):
    check("lp", random_values(np.random.default_rng(1), (90, 2)), p=3, **options)


@pytest.mark.parametrize(("mode", "masked"), [("max", False), ("min", False), ("max", True)])
@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (9, 1), (4, 7)])
def test_select_and_scatter_keeps_the_rules(mode, window, stride, masked):
    """Among ties, NaN and infinities, with padding on both sides."""
    rng = np.random.default_rng([window, stride])
    x = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1]), (2, 11, 10, 16))
    x[..., :4], x[..., 4:8] = -np.inf, np.inf
    x[..., 8:12] = np.nan_to_num(x[..., 8:12])
    mask = rng.random((11, 10, 1)) < 0.6 if masked else None
    options = {"window_shape": (window,) * 2, "strides": stride, "padding": "SAME", "mask": mask}
    check(mode, x, "xla:tpu", **options)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("mode", "shape", "options"),
    [
        ("max", (400, 24), {"window_shape": (17,), "padding": "SAME"}),
        ("min", (700, 24), {"window_shape": (301,), "strides": 2, "padding": ((310, 40),)}),
        ("max", (300, 24), {"window_shape": (70,), "strides": 6, "dilation": 3, "padding": -2}),
        ("max", (999, 24), {"window_shape": (410,), "strides": 20, "ceil_mode": True}),
        ("max", (25, 45, 24), {"window_shape": (18, 32), "padding": ((2, 3), (9, 0))}),
        ("max", (20, 23, 24), {"window_shape": (7, 5), "strides": (7, 6), "padding": 3}),
        ("max", (41, 6, 24), {"window_shape": (20, 1), "strides": (20, 2)}),
        ("min", (333, 24), {"window_shape": (70,), "strides": 70, "padding": ((75, 3),)}),
    ],
    ids=[
        "just-long",
        "two-splits",
        "dilated",
        "long-parts",
        "both-axes",
        "tiles",
        "strips",
        "blocks",
    ],
)
@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
def test_large_windows_on_a_gpu_keep_the_rules(mode, shape, options, masked):
    """Each channel has another share of ties, NaN and infinities."""
    rng = np.random.default_rng(shape)
    odd = rng.choice(np.float32([np.nan, np.inf, -np.inf, 1]), shape)
    x = np.where(rng.random(shape) < np.geomspace(1e-4, 1, 24), odd, rng.normal(size=shape))
    x[..., 0], x[..., 1], x[..., 2] = -np.inf, np.inf, x[..., 2].round()
    mask = rng.random(shape) < np.geomspace(0.01, 1, 24) if masked else None
    check(mode, np.float32(x), "xla:gpu", mask=mask, **options)
