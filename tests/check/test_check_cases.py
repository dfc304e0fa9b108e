"""The table of cases: it covers the API, has empty groups, and keeps its data on the device."""

import inspect

import jax
import numpy as np
import pytest
from support.versions import lenient_promotion

import jaxpool
from jaxpool.check import cases, right, speed
from jaxpool.check.jobs import sharded

EVERY_SMALL_CASE = cases.every_function() + cases.risks() + cases.real_sizes()
SMALL = {case.name: case for case in EVERY_SMALL_CASE}
MODELS = {case.name: case for case in cases.models()}


def test_every_public_function_is_called(monkeypatch):
    called = set()

    def spy(name, function):
        return lambda *arguments, **options: called.add(name) or function(*arguments, **options)

    names = {name for name in jaxpool.__all__ if inspect.isfunction(getattr(jaxpool, name))}
    for name in names:
        monkeypatch.setattr(jaxpool, name, spy(name, getattr(jaxpool, name)))
    for case in [*cases.every_function(), *sharded.cases()]:
        jax.eval_shape(case.arguments)
    assert names - called == {"explain", "halo_plan", "register_native_kernels"}  # take no array


def test_names_are_distinct():
    assert len(SMALL) == len(EVERY_SMALL_CASE)
    assert len(MODELS) == len(cases.models())


@pytest.mark.parametrize(
    "name", ["min_pool", "segment_pool-min", "sequence_pool-max", "ties, spans"]
)
def test_some_groups_are_empty_and_most_are_not(name):
    case = SMALL[name]
    x, cotangent, others = jax.device_get(jax.jit(case.arguments)())
    indices = case.job.host(np.float64(x), np.float64(cotangent), **others)[1]
    assert 0 < (indices < 0).mean() < 0.5


def test_nothing_of_a_timed_case_passes_through_the_host():
    """The host would take minutes over arrays of a GPU's size. Constants are what it makes."""
    for case in MODELS.values():
        with lenient_promotion():
            program = jax.make_jaxpr(case.scaled(32).arguments)()
        assert sum(np.size(constant) for constant in program.consts) < 100, case.name


@pytest.mark.extended
@pytest.mark.parametrize("name", SMALL)
def test_each_small_case_is_right(name):
    assert right.faults(SMALL[name]) == []


@pytest.mark.extended
def test_each_sharded_case_is_right():
    assert [fault for case in sharded.cases() for fault in right.faults(case)] == []


@pytest.mark.parametrize("name", ["M5 audio: max k4 s4", "DLRM: embedding bag"])
def test_pytorch_is_timed_and_agrees(torch, name):
    with lenient_promotion():
        passes = speed.measure(MODELS[name])
    assert all(contenders["PyTorch"]["agrees"] for contenders in passes.values())
