"""`python -m jaxpool.check`: it finds broken kernels, keeps to its time, and resumes."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import threading
import types
from functools import partial

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool
from jaxpool._core import division
from jaxpool.check import cases, command, machine, peers, right, timing
from jaxpool.check.jobs.base import Case
from jaxpool.check.jobs.windows import windows

MAX_POOL = jaxpool.max_pool


@pytest.fixture(autouse=True)
def _only_flax_is_installed(monkeypatch):
    """Importing PyTorch would take longer than these tests."""
    load = peers.load
    monkeypatch.setattr(peers, "load", lambda name: load(name) if name in peers.IN_JAX else None)


@pytest.fixture
def check(tmp_path, capsys):
    def run(*arguments):
        status = command.main(["--out", str(tmp_path), *arguments])
        return status, capsys.readouterr().out

    return run


@pytest.fixture
def rows(tmp_path):
    return lambda: [json.loads(line) for line in (tmp_path / "results.jsonl").open()]


@pytest.fixture
def only_case(monkeypatch):
    """Puts one small case, whose job is made when the check starts, in place of the timed ones."""

    def place(make_job, dtype="float32"):
        monkeypatch.setattr(
            cases, "models", lambda: [Case("it", make_job(), (2, 16, 16, 8), dtype)]
        )

    return place


def with_gradient_of(other):
    """A `max_pool` whose values are right, and whose gradient is that of `other`."""

    def pool(x, return_indices=False, **options):
        if return_indices:
            return MAX_POOL(x, return_indices=True, **options)
        broken = jax.custom_vjp(partial(MAX_POOL, **options))
        broken.defvjp(
            lambda x: (MAX_POOL(x, **options), x),
            lambda x, cotangent: jax.vjp(partial(other, **options), x)[1](cotangent),
        )
        return broken(x)

    return pool


def last_tie_wins(x, **options):
    later = jnp.arange(x.size, dtype="float32").reshape(x.shape) / 2**14
    return MAX_POOL(x.astype("float32") + later, **options).astype(x.dtype)


def drops_nan(x, **options):
    return MAX_POOL(jnp.where(jnp.isnan(x), -jnp.inf, x), **options)


def one_percent_off(x, **options):
    return 1.01 * MAX_POOL(x, **options)


def test_a_sound_library_passes(check, rows, tmp_path):
    status, report = check("--only", "right: max_pool$")
    assert status == 0
    assert "Of 1 cases: 1 passed." in report
    assert f"jax {jax.__version__}" in report
    assert (tmp_path / "report.md").read_text().strip() == report.strip()
    assert rows()[0]["copy_gb_s"] > 0
    assert 0 < rows()[0]["errors"]["log"] < 1e-6


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (
            with_gradient_of(last_tie_wins),
            r"float32, (ordinary values|ties), gradient: \d+ of 6720",
        ),
        (drops_nan, r"float32, NaN, .* differ"),
        (with_gradient_of(one_percent_off), r"float32, ordinary values, gradient: \d+ of 6720"),
    ],
    ids=["a wrong tie", "a dropped NaN", "a gradient off by 1%"],
)
def test_it_says_so_when_a_kernel_is_broken(check, monkeypatch, broken, words):
    monkeypatch.setattr(jaxpool, "max_pool", broken)
    status, report = check("--only", "right: max_pool$")
    assert status == 1
    assert "1 **wrong**" in report
    assert re.search(f"- right: max_pool: {words}", report)


@pytest.mark.extended
def test_it_finds_bins_whose_width_came_from_a_reciprocal(check, monkeypatch):
    def by_reciprocal(length, parts):
        return length * (1 / jnp.asarray(parts, length.dtype))

    monkeypatch.setattr(division, "exactly", by_reciprocal)
    jax.clear_caches()
    try:
        status, report = check("--only", "right: 7 bins")
    finally:
        jax.clear_caches()
    assert status == 1
    assert "Of 2 cases: 2 **wrong**" in report


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_it_finds_channels_that_long_windows_mix_up(check, monkeypatch, lanes):
    """Release 0.1.0 did so where there were more channels than one vector holds, and up to two."""
    avg_pool = jaxpool.avg_pool

    def mixes(x, window_shape, **options):
        pooled = avg_pool(x, window_shape, **options)
        if window_shape[0] > 5000 and lanes < x.shape[-1] <= 2 * lanes:
            return pooled[..., np.arange(x.shape[-1]) % lanes]
        return pooled

    monkeypatch.setattr(jaxpool, "avg_pool", mixes)
    status, report = check("--only", "right: long windows, mean")
    assert status == 1
    assert "Of 3 cases: 2 passed, 1 **wrong**" in report


def test_short_calls_on_an_accelerator_are_timed_without_the_wait(monkeypatch):
    """On this simulated device a call is sent in 10 µs and runs for 25, and a wait takes 60."""
    now = types.SimpleNamespace(host=0.0, device=0.0)

    def start():
        now.host += 10e-6
        now.device = max(now.device, now.host) + 25e-6

    def wait(_):
        now.host = max(now.host, now.device) + 60e-6

    simulated = types.SimpleNamespace(perf_counter=lambda: now.host, sleep=lambda _: None)
    monkeypatch.setattr(timing, "time", simulated)
    queued, one_by_one = timing.race([timing.Queued(start, wait), lambda: wait(start())]).values()
    assert one_by_one == pytest.approx(0.095)
    assert queued == pytest.approx(0.025, rel=0.02)


def test_a_race_that_shows_in_one_run_of_many_is_found():
    runs = iter(range(10**6))

    def sometimes(x, **options):
        noise = jax.experimental.io_callback(
            lambda: jnp.float32(next(runs) == 20), jax.ShapeDtypeStruct((), "float32")
        )
        return jaxpool.sum_pool(x, (2, 2)) + noise.astype(x.dtype)

    job = dataclasses.replace(windows("sum", (2, 2)), call=sometimes)
    (fault,) = right.faults(Case("racy", job))
    assert "in run 11:" in fault


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (one_percent_off, "forward, jaxpool: off by 1.0e-02"),
        (with_gradient_of(one_percent_off), "with backward, jaxpool: off by"),
    ],
    ids=["values", "gradient"],
)
def test_a_result_that_is_wrong_at_full_size_fails(check, monkeypatch, only_case, broken, words):
    monkeypatch.setattr(jaxpool, "max_pool", broken)
    only_case(lambda: windows("max", (3, 3), 2, 1))
    status, report = check("--only", "speed")
    assert status == 1
    assert f"- speed: it: {words}" in report


def test_a_plain_way_that_shares_out_ties_still_agrees(check, only_case, rows):
    """In bfloat16 many of these maxima are tied, and `jnp.max` splits their gradient."""
    only_case(lambda: cases.family.whole_axes("max"), "bfloat16")
    assert check("--only", "speed")[0] == 0
    assert rows()[-1]["passes"]["with backward"]["jaxpool"]["agrees"]


def test_an_inexact_peer_is_starred_and_a_failing_one_named_and_neither_fails(check, only_case):
    def job():
        sound = windows("mean", (15, 15))
        return dataclasses.replace(sound, peers=sound.peers | {"reshape": lambda _: 1 / 0})

    only_case(job, "bfloat16")
    status, report = check("--only", "speed")
    assert status == 0
    header, _, line = re.findall(r"^\| (?:Case|---|it,).*", report, re.M)[-3:]
    assert dict(zip(header.split(" | "), line.split(" | "), strict=True))["Flax"].endswith("*")
    assert "reshape could not run (ZeroDivisionError" in report


def test_the_alternatives_are_timed_and_judged(check, only_case, rows):
    only_case(lambda: windows("max", (2, 2), 2), "uint8")
    assert check("--only", "speed", "--alternatives", "--scale", "2")[0] == 0
    row = rows()[-1]
    assert row["shape"] == [4, 16, 16, 8]
    for name in ("jaxpool", "plain", "xla:cpu", "xla:gpu", "xla:tpu", "reference"):
        facts = row["passes"]["forward"][name]
        assert facts["ms"] > 0 and facts["compile_s"] > 0 and facts["temporary_mb"] >= 0


def test_a_crash_fails_the_run_and_spares_the_other_rows(check, monkeypatch, rows):
    monkeypatch.setattr(jaxpool, "max_pool", lambda x, **options: 1 / 0)
    status, report = check("--only", "right: (max|avg)_pool$")
    assert status == 1
    assert "1 passed, 1 **crashed**" in report
    assert "- right: max_pool: ZeroDivisionError" in report
    assert any("Traceback" in row.get("trace", "") for row in rows())


@pytest.fixture
def checked(monkeypatch):
    """Stands in for the work of each row, and lists the rows that were worked on."""
    names = []
    monkeypatch.setattr(right, "faults", lambda case: names.append(case.name) or [])
    return names


def test_it_resumes_unless_the_setup_has_changed(check, checked, monkeypatch, tmp_path):
    check("--only", "right: max_pool$")
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write('{"name": "half a li')
    assert "2 passed" in check("--only", "right: (max|avg)_pool$")[1]
    assert "2 passed" in check("--only", "right: (max|avg)_pool$")[1]
    assert checked == ["max_pool", "avg_pool"]
    other_device = machine.describe() | {"device": "another"}
    monkeypatch.setattr(machine, "describe", lambda: other_device)
    check("--only", "right: max_pool$")
    assert checked == ["max_pool", "avg_pool", "max_pool"]


def test_a_row_that_killed_the_process_is_a_crash_and_is_not_run_again(check, checked, tmp_path):
    check("--only", "right: max_pool$")
    path = tmp_path / "results.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    status, report = check("--only", "right: (max|avg)_pool$")
    assert (status, checked) == (1, ["max_pool", "avg_pool"])
    assert "- right: max_pool: The process died" in report


def test_a_row_that_hangs_is_left_behind_and_goes_last_next_time(check, checked, monkeypatch):
    released, names = threading.Event(), []

    def hangs_once(case):
        names.append(case.name)
        released.wait()
        return []

    check("--only", "right: min_pool$")  # so that measuring the machine takes none of the time
    monkeypatch.setattr(right, "faults", hangs_once)
    status, report = check("--only", "right: (max|avg)_pool$", "--seconds", "3")
    assert (status, "2 not run" in report) == (0, True)
    released.set()
    assert "2 passed" in check("--only", "right: (max|avg)_pool$")[1]
    assert names == ["max_pool", "avg_pool", "max_pool"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--seconds", "0"], "--seconds: '0' must be a whole number above 0"),
        (["--scale", "x"], "--scale: 'x' must be a whole number above 0"),
        (["--only", "("], "--only: '(' is no regular expression"),
        (["--only", "nothing at all"], "--only matches none of these rows:\n  right: max_pool"),
        (["--out", __file__], "--out must be a folder"),
    ],
)
def test_bad_arguments_are_named(check, capsys, arguments, words):
    with pytest.raises(SystemExit, match="2"):
        check(*arguments)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("gigabytes", "scale"), [(0, 1), (2, 1), (11, 2), (16, 4), (64, 16)])
def test_the_size_follows_the_devices_memory(monkeypatch, gigabytes, scale):
    class Device:
        def memory_stats(self):
            return {"bytes_limit": gigabytes * 10**9} if gigabytes else None

    monkeypatch.setattr(jax, "local_devices", lambda: [Device()])
    assert machine.scale() == scale


@pytest.mark.extended
def test_the_command_needs_no_native_kernels_and_uses_every_device(tmp_path):
    environment = {"JAXPOOL_NATIVE_DIR": str(tmp_path), "JAX_NUM_CPU_DEVICES": "8"}
    arguments = "--out", tmp_path, "--only", "sharded_pool|halo_exchange"
    done = subprocess.run(
        [sys.executable, "-m", "jaxpool.check", *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for words in ("8 x cpu", "Kernels: xla", "Of 2 cases: 2 passed"):
        assert words in done.stdout
    assert "[2/2]" in done.stderr
