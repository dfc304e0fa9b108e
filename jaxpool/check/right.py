"""Is it right here? Holds a small case's values, indices and gradient to the host's oracle."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool.check import arithmetic
from jaxpool.check.jobs.base import Case, Job, as_pass

# The tolerances are relative to an element's magnitude plus that of a typical element. The one for
# bfloat16 allows for two roundings.
TOLERANCES = {"float32": 2e-5, "bfloat16": 2**-7}
# Each case runs this many times, since a race in a scatter shows only now and then.
REPEATS = 20


def _inputs(case: Case) -> Iterator[tuple[str, np.ndarray]]:
    """Yields named inputs for a case. They are multiples of 1/8, which bfloat16 holds exactly, so
    that both dtypes get the same numbers.
    """
    random = np.random.default_rng(0)
    x = random.integers(-16, 16, case.shape) / 8
    yield "ordinary values", x
    yield "ties", random.integers(-1, 2, case.shape) / 2
    if case.job.takes_nan:
        # NaN and infinities go only into the first half of `x`, so that some large groups stay
        # finite.
        special = [np.nan] * 16 + [np.inf, -np.inf, -np.inf] * 4 * case.job.has_winners
        x = x.copy()
        x.flat[random.choice(x.size // 2, len(special), replace=False)] = special
        yield "NaN", x


def _results(job: Job, x: Array, cotangent: Array, others: dict[str, Any]) -> dict[str, Array]:
    """Runs a job plainly, under `grad`, and with indices, since each may run other kernels."""
    found = {"values": job.call(x, **others)}
    both = as_pass(job.call, "with backward")(x, cotangent, others)
    found["values under grad"], found["gradient"] = both
    if job.has_winners:
        found["values with indices"], found["indices"] = job.call(x, **others, return_indices=True)
    return found


def _fault(part: str, found: np.ndarray, expected: Any, dtype: str, allowed: float) -> str | None:
    if (found.shape, found.dtype) != (expected.shape, "int32" if part == "indices" else dtype):
        return f"are {found.dtype}{list(found.shape)}"
    tolerance, finite = TOLERANCES[dtype] * (part != "indices"), np.isfinite(expected)
    typical = np.abs(expected[finite]).sum() / max(np.count_nonzero(expected[finite]), 1)
    # `allowed` is the relative error that the device's own arithmetic may cause. It is taken
    # relative to the largest result, since a small result may be the difference of large terms.
    largest = np.abs(expected[finite]).max(initial=0) * (part != "indices")
    margin = tolerance * typical + allowed * largest
    agrees = np.isclose(found.astype(float), expected, tolerance, margin, equal_nan=True)
    if part == "gradient":
        agrees |= ~finite
    if agrees.all():
        return None
    at = tuple(np.argwhere(~agrees)[0].tolist())
    first = f"{float(found[at]):.6g} at {list(at)} should be {expected[at]:.6g}"
    return f"{(~agrees).sum()} of {agrees.size} differ; {first}"


def _distinct_runs(run: Callable[[], Any], repeats: int) -> Iterator[tuple[int, Any]]:
    """Each run's number and results, unless they are those of the run before it, bit for bit."""
    previous = None
    for number in range(repeats):
        results = jax.device_get(run())
        if (bits := [array.tobytes() for array in results.values()]) != previous:
            yield number, results
        previous = bits


def faults(case: Case, repeats: int = REPEATS) -> list[str]:
    """What is wrong, in words: the first fault for each dtype and kind of input."""
    job, found_faults = case.job, []
    allowed = arithmetic.allowance(job.functions) + case.rounding
    _, drawn, others = jax.jit(case.arguments)()
    cotangent = np.round(8 * np.asarray(drawn, float)) / 8
    on_host = {
        name: np.asarray(a, float if a.dtype.kind == "f" else None) for name, a in others.items()
    }
    # The arrays go to the host first, so that `jit` can place them as the program needs, on one
    # device or several.
    others, run = jax.device_get(others), jax.jit(partial(_results, job))
    for kind, x in _inputs(case):
        with np.errstate(all="ignore"):
            values, indices, gradient = job.host(x, cotangent, **on_host)
            if np.isnan(values).any() and not job.has_winners:
                # jaxpool promises nothing about the gradient of elements that share a group with a
                # NaN. A NaN cotangent marks them, so that they are not compared.
                gradient = job.host(x, np.where(np.isnan(values), np.nan, cotangent), **on_host)[2]
        expected = {"indices": indices, "gradient": gradient}
        for dtype in TOLERANCES:
            arguments = x.astype(jnp.dtype(dtype)), cotangent.astype(jnp.dtype(dtype)), others
            described = (
                f"{dtype}, {kind}, {part}{f' in run {number + 1}' if number else ''}: {fault}"
                for number, results in _distinct_runs(partial(run, *arguments), repeats)
                for part, found in results.items()
                if (fault := _fault(part, found, expected.get(part, values), dtype, allowed))
            )
            if first := next(described, None):
                found_faults.append(first)
    return found_faults
