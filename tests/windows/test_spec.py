"""`PoolSpec` as a value, and its stored form."""

import dataclasses
import json
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from support.conformance import assert_same

from jaxpool import PoolSpec

SPECS = [
    PoolSpec("max", (3, 3), 2, "same_lower", dilation=(1, 2), ceil_mode="keep", empty=-math.inf),
    PoolSpec(
        "avg", [2, 3], None, [1, (0, -1)], count_include_pad=(True, False), dtype=jnp.bfloat16
    ),
    PoolSpec("lp", None, axes=(-2, -1), p=math.inf, empty=float("nan"), implementation="xla"),
    PoolSpec("mean", np.array([2]), divisor=np.float32(4)),
]

STORED_VERSION_1 = """{"version": 1, "mode": "mean", "window_shape": [3], "strides": [2],
"padding": [[1, 2]], "dilation": [1], "ceil_mode": "keep", "count_include_pad": false,
"divisor": null, "axes": [0], "p": 2, "dtype": "float16", "empty": "-inf",
"implementation": null}"""


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_survives_json_repr_pickle_and_replace(spec):
    stored = json.loads(json.dumps(spec.to_dict(), allow_nan=False))
    printed = eval(repr(spec), {"PoolSpec": PoolSpec, "inf": math.inf, "nan": math.nan})
    copies = [
        PoolSpec.from_dict(stored),
        printed,
        dataclasses.replace(spec),
        pickle.loads(pickle.dumps(spec)),
    ]
    assert {spec, *copies} == {spec}


def test_version_1_opens():
    y = PoolSpec.from_dict(json.loads(STORED_VERSION_1))(jnp.arange(1.0, 6))
    assert y.dtype == jnp.float16
    assert_same(y, [1.5, 3, 4.5, -math.inf])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 5}, "`version` 5.*Upgrade"),
        ({"kernel": 3}, "unknown keys.*kernel"),
        ({"strides": [0]}, "strides"),
    ],
)
def test_stored_form_is_checked(change, message):
    with pytest.raises(ValueError, match=message):
        PoolSpec.from_dict(json.loads(STORED_VERSION_1) | change)


def test_spellings_of_one_spec_are_equal():
    assert PoolSpec("AVERAGE", 2, 1, 0, axes=[1, 2]) == PoolSpec("mean", (2, 2), axes=(1, 2))
    assert PoolSpec("max", (2,), padding="same_upper") == PoolSpec("max", (2,), padding="SAME")


def test_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        SPECS[0].mode = "min"


def test_whole_extent_keeps_its_axes():
    x = np.arange(24.0).reshape(1, 3, 4, 2)
    assert_same(PoolSpec("max", None)(x), x.max((1, 2), keepdims=True))
    assert PoolSpec("sum", None, axes=-1).output_shape(x.shape) == (1, 3, 4, 1)


def test_backward_accumulates():
    spec, x, cotangent = PoolSpec("max", 2, axes=0), [1.0, 5.0, 2.0], [1.0, 2.0]
    assert_same(spec.backward(x, cotangent), [0, 3, 0])
    assert_same(spec.backward(x, cotangent, [2.0, 2.0, 4.0], 0.5), [1, 4, 2])
    assert_same(spec.backward(x, cotangent, [math.nan] * 3, 0.0), [0, 3, 0])


def test_a_stored_spec_as_people_edit_it():
    edited = {"version": "1", "mode": " Max", "window_shape": [3.0, "3"], "strides": "2"}
    edited |= {"padding": " SAME ", "ceil_mode": "True", "empty": "-inf", "axes": [" -2", -1.0]}
    spec = PoolSpec("max", (3, 3), 2, "SAME", ceil_mode=True, empty=-float("inf"), axes=(-2, -1))
    assert PoolSpec.from_dict(edited) == PoolSpec.from_dict(edited | {"version": 1.0}) == spec
    with pytest.raises(TypeError, match=r"`strides` takes integers, got 1\.5"):
        PoolSpec.from_dict(edited | {"strides": "1.5"})
