"""Every function under the modes that people switch on to find a fault in their own code."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from support import api
from support.conformance import assert_close
from support.transformed import distinct_values

import jaxpool as jp

X = jnp.asarray(distinct_values((4, 8, 6, 2)))
MODES = ("max", "min", "mean", "sum", "std", "var", "logsumexp", "lp", "prod", "median")
SETTINGS = {
    "debug_nans": lambda: jax.debug_nans(True),
    "checking_leaks": jax.checking_leaks,
    "disable_jit": jax.disable_jit,
}


def values_and_gradient(name):
    values, pull_back = jax.vjp(api.CALLS[name], X)
    return api.CALLS[name](X), values, *pull_back(jnp.ones_like(values))


@pytest.mark.extended
@pytest.mark.parametrize("name", api.CALLS)
def test_the_modes_change_no_result(name):
    with SETTINGS["checking_leaks"](), SETTINGS["debug_nans"]():
        checked = values_and_gradient(name)
    with SETTINGS["disable_jit"]():
        one_by_one = values_and_gradient(name)
    for found, compiled in zip(one_by_one, checked, strict=True):
        assert_close(found, np.float64(compiled))


POOLINGS = {
    "windows": lambda x, mode: jp.window_pool(x, mode, (3, 3), 2),
    "whole axes": lambda x, mode: jp.global_pool(x, mode),
    "segments": lambda x, mode: jp.segment_pool(x, [0, 1, 0, 1], 2, mode),
}


@pytest.mark.parametrize("jit", [contextlib.nullcontext, jax.disable_jit])
@pytest.mark.parametrize("grouping", POOLINGS)
@pytest.mark.parametrize(("kind", "value"), [("nan", np.nan), ("inf", np.inf)])
def test_an_invalid_value_raises_jaxs_own_error(kind, value, grouping, jit):
    x = X.at[0, 0, 0, 0].set(value)
    for mode in ("max", "mean"):
        with (
            getattr(jax, f"debug_{kind}s")(True),
            jit(),
            pytest.raises(FloatingPointError) as error,
        ):
            POOLINGS[grouping](x, mode)
        assert f"invalid value ({kind})" in str(error.value)
        assert len(str(error.value)) < 2000


def test_a_masked_nan_raises_nothing():
    x = jnp.float32([[[1], [np.nan], [3]]])
    with jax.debug_nans(True):
        assert jp.sequence_pool(x, mask=[[1, 0, 1]]).item() == 2


def test_a_median_of_rows_without_jit():
    with jax.disable_jit():
        assert jp.ragged_pool(jnp.float32([5, 1, 2, 8, 4]), [0, 3, 5], "median").tolist() == [2, 6]


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_group_is_no_alarm_for_checkify(mode):
    x, mask = jnp.float32([[1], [2], [4], [3]]), np.array([1, 1, 0, 0], bool)

    def pool(x):
        return [
            jp.segment_pool(x, [0, 0, 2, 2], 3, mode, empty=7)[1],
            jp.window_pool(x, mode, 2, 2, axes=0, mask=mask, empty=7)[1],
            jp.global_pool(x.reshape(2, 2, 1), mode, mask=mask.reshape(2, 2), empty=7)[1],
        ]

    error, found = jax.jit(checkify.checkify(pool, checkify.float_checks))(x)
    assert error.get() is None
    assert np.ravel(found).tolist() == [7, 7, 7]
