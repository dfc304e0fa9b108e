"""One example, or one giant group, keeps many threads busy. No thread runs: reads are counted."""

import heapq
import math
import os
import shlex
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from support.conformance import assert_same

import jaxpool

SOURCES = Path(jaxpool.__file__).parent / "_kernels/native/src"
PLANS = ["windows/*", "windows/general/*", "windows/passes/*", "rows/segments"]


def longest_share(work, threads):
    """The busiest thread's work, if threads take stretches of tasks as `schedule.h` has them."""
    loads, first = [0] * min(threads, max(len(work) // 2, 1)), 0
    while first < len(work):
        count = math.ceil((len(work) - first) / (4 * len(loads)))
        heapq.heapreplace(loads, loads[0] + sum(work[first : first + count]))
        first += count
    return max(loads)


@pytest.mark.extended
def test_work_divides_evenly(native, tmp_path):
    files = [file for plan in PLANS for file in SOURCES.glob(f"{plan}.cc")]
    files += [SOURCES / "common/loops/lines.cc", Path(__file__).with_name("partition.cc")]
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    subprocess.run(
        [*compiler, "-std=c++17", "-w", f"-I{SOURCES}", *files], cwd=tmp_path, check=True
    )
    lines = subprocess.check_output(tmp_path / "a.out", text=True).splitlines()
    assert len(lines) == 10
    for name, *counts in map(str.split, lines):
        work = list(map(int, counts))
        for threads in (16, 64):
            assert longest_share(work, threads) <= 1.35 * sum(work) / threads, (name, threads)


@pytest.mark.parametrize("mode", ["max", "sum"])
def test_giant_groups_in_pieces(native, mode):
    x = np.float32(np.random.default_rng(0).integers(-99, 99, (2, 24_000, 70)))
    offsets = np.array([[3, 9000, 9001, 23_990], [0, 2, 7, 9000]])

    def pool(x):
        return jaxpool.ragged_pool(x, offsets, mode, implementation="native")

    expected, gradient = np.zeros((2, 3, 70)), np.zeros(x.shape)
    for example, group in np.ndindex(2, 3):
        start, end = offsets[example, group : group + 2]
        own = x[example, start:end]
        expected[example, group] = getattr(own, mode)(0)
        gradient[example, start:end][(own.argmax(0), range(70)) if mode == "max" else ...] = 1
    assert_same(pool(x), expected)
    assert_same(jax.grad(lambda x: pool(x).sum())(x), gradient)
