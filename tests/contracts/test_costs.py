"""What masks and weights cost, by XLA's own count of a program's memory. No clock is read."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._kernels import tables
from jaxpool._kernels.common import choice

LAYOUTS = {"channels last": ((32, 1000, 64), 1), "channels first": ((32, 64, 1000), 2)}
FUNCTIONS = {
    "global": lambda x, mode, at, **given: jp.global_pool(x, mode, axes=at, **given),
    "sequence": lambda x, mode, at, **given: jp.sequence_pool(x, mode, axis=at, **given),
    "window": lambda x, mode, at, **given: jp.window_pool(x, mode, x.shape[at], axes=at, **given),
}
CALLS = [("max", "mask")] + [
    (mode, name) for mode in ("mean", "sum", "std", "logsumexp") for name in ("mask", "weights")
]


def temporary_share(pool, shape, each_shape, name):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    each = jax.ShapeDtypeStruct(each_shape, bool if name == "mask" else np.float32)
    compiled = jax.jit(lambda x, each: pool(x, **{name: each})).lower(x, each).compile()
    return compiled.memory_analysis().temp_size_in_bytes / (4 * x.size)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("mode", "name"), CALLS)
def test_a_mask_or_weights_of_a_whole_axis_are_read_where_they_lie(native, mode, name, layout):
    shape, axis = LAYOUTS[layout]
    each_shape = tuple(size if at in (0, axis) else 1 for at, size in enumerate(shape))
    for function in FUNCTIONS.values():

        def pool(x, function=function, **given):
            # Sums and extremes also take the relu along. The C++ needs it written out.
            x = x if mode in ("std", "logsumexp") else jax.nn.relu(x)
            return function(x, mode, axis, **given)

        assert temporary_share(pool, shape, each_shape, name) < 0.1


@pytest.mark.parametrize(("mode", "name"), [call for call in CALLS if call[0] != "logsumexp"])
def test_so_are_those_of_packed_rows(native, mode, name):
    def by_offsets(x, **given):
        return jp.ragged_pool(x, 1000 * np.arange(33), mode, **given)

    def by_ids(x, **given):
        return jp.segment_pool(x, np.arange(32_000) // 1000, 32, mode, **given)

    for pool in (by_offsets, by_ids):
        assert temporary_share(pool, (32_000, 64), (32_000,), name) < 0.1


def test_each_rule_against_the_native_kernels_names_a_benchmark():
    benchmark = Path(__file__).parents[2] / "benchmarks/loops.py"
    rules = {rule for table in tables.TABLES.values() for rule in table} - {choice.NEEDS_ONE_DEVICE}
    names = [rule.shown_by for rule in rules if rule.kind is choice.Kind.SLOWER]
    assert names
    assert [name for name in names if f'"{name}"' not in benchmark.read_text()] == []
