"""Integer averages against Python's exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from support.versions import enable_x64

from jaxpool import avg_pool


@pytest.mark.parametrize("divisor", [None, 1, 6])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int8", "int8"),
        ("uint8", "uint8"),
        ("int8", "uint8"),
        ("int16", "int8"),
        ("int32", "int32"),
        ("uint32", "uint32"),
        ("int32", "int8"),
        ("uint32", "int32"),
        ("int64", "int64"),
        ("int32", "int64"),
    ],
)
def test_rounds_half_to_even_and_saturates(source, target, divisor):
    rng, own, limits = np.random.default_rng(0), np.iinfo(source), np.iinfo(target)
    x = np.concatenate(
        [
            rng.integers(own.min, own.max, (40, 4), source, endpoint=True),
            rng.integers(max(own.min, -9), 9, (40, 4), source),
            np.array([[own.min] * 4, [own.max] * 4, [own.min, own.max] * 2], source),
        ]
    )
    exact = (round(Fraction(sum(row), divisor or 4)) for row in x.tolist())
    with enable_x64("64" in source + target):
        y = avg_pool(x, 4, axes=1, dtype=target, divisor=divisor)
    assert y.dtype == target
    assert y.ravel().tolist() == [min(max(mean, limits.min), limits.max) for mean in exact]


def test_bytes_whose_sum_passes_int32():
    x = np.full((3000, 3000, 1), 255, np.uint8)
    assert avg_pool(x, None, axes=(0, 1), dtype="uint8").item() == 255
    assert avg_pool(x, None, axes=(0, 1)).item() == pytest.approx(255, rel=1e-5)


def test_floats_round_into_an_integer_dtype():
    x = np.float32([1, 2, 2, 3, 900, 900, -900, -900])
    assert avg_pool(x, 2, 2, axes=0, dtype="int8").tolist() == [2, 2, 127, -128]
