"""Every implementation against the NumPy oracle."""

import jax
import numpy as np
import pytest
from support.conformance import check, pick, random_problem, random_values

from jaxpool._kernels import registry as table

MODES = ["max", "min", "mean", "sum"]


@pytest.mark.parametrize("seed", range(32))
def test_random_geometry(implementation, seed):
    rng, mode = np.random.default_rng(seed), ["max", "mean", "min", "mean", "max", "sum"][seed % 6]
    x, options = random_problem(rng, mode)
    check(mode, x, implementation, **options)


@pytest.mark.parametrize("implementation", ["reference", "xla"])
@pytest.mark.parametrize("seed", range(10))
def test_norms(implementation, seed):
    x, options = random_problem(np.random.default_rng(seed), "lp")
    check("lp", x, implementation, **options)


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int8", "uint8", "bool"])
def test_dtypes(implementation, dtype, mode):
    rng = np.random.default_rng([len(dtype), len(mode)])
    mode = pick(rng, {"max": ["max", "min"], "mean": ["mean", "sum"]}[mode])
    x, options = random_problem(rng, mode, dtype)
    with jax.enable_x64(dtype == "float64"):
        check(mode, x, implementation, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("implementation", [None, "reference"])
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
    ],
    ids=["long", "wide-winner", "long-outer", "16x16", "deep", "scattered-axes", "blocked"],
)
def test_special_shapes(implementation, mode, shape, options):
    check(mode, random_values(np.random.default_rng(1), shape), implementation, **options)


@pytest.mark.parametrize("window", [2, 40, 600])
def test_nan_survives_in_a_large_array(implementation, window):
    """XLA treats large reductions differently from small ones."""
    x = random_values(np.random.default_rng(0), (2, 600, 37))
    x[:, 7::50] = np.nan
    check("min", x, implementation, window_shape=(window,), strides=window)


def test_long_norm():
    x = random_values(np.random.default_rng(1), (90, 2))
    check("lp", x, window_shape=(40,), padding="SAME", p=3)


@pytest.mark.parametrize("seed", range(8))
def test_accelerator_formulation(monkeypatch, seed):
    """What a GPU or a TPU would run, run here."""
    monkeypatch.setattr(table, "_XLA_ON_CPU", table._XLA_ELSEWHERE)
    rng, mode = np.random.default_rng(100 + seed), MODES[seed % 3]
    x, options = random_problem(rng, mode, rank=2 + seed % 2)
    check(mode, x, "xla", **options)
