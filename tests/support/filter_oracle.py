"""Random windows with boundaries, footprints and weights, held to the oracle of filters."""

import jax
import numpy as np

import jaxpool
from jaxpool.check.oracles.filters import pool
from support.conformance import assert_same, pick, random_geometry, random_values


def random_problem(rng, mode):
    rank = pick(rng, [1, 2, 2, 3] if mode in ("max", "min", "mean", "sum") else [1, 2])
    sizes, options = random_geometry(rng, rank, longest=[30, 6, 3][rank - 1])
    if isinstance(options["padding"], str):
        options["padding"] = [
            (k * d // 2 + 1,) * 2
            for k, d in zip(options["window_shape"], options["dilation"], strict=True)
        ]
    shape = (pick(rng, [1, 2]), *sizes, pick(rng, [1, 3, 17] if rank == 1 else [1, 3]))
    options["boundary"] = [
        pick(rng, [None, "wrap", "reflect", "symmetric", "edge"]) for _ in range(rank)
    ]
    if rng.random() < 0.4:
        options["footprint"] = rng.random(options["window_shape"]) < 0.6
        options["footprint"].flat[-1] = True
    if rng.random() < 0.3:
        options["mask"] = rng.random([pick(rng, [1, n, n]) for n in shape]) < 0.7
    if mode in ("mean", "sum", "std", "var", "logsumexp") and rng.random() < 0.4:
        options["weights"] = np.float32(rng.integers(0, 4, [pick(rng, [1, n]) for n in shape]) / 2)
    options |= {
        "mean": {"count_include_pad": pick(rng, [True, False])},
        "lp": {"p": pick(rng, [1, 2, 3])},
        "var": {"ddof": pick(rng, [0, 1])},
    }.get(mode, {})
    if rng.random() < 0.3:
        options["empty"] = 7
    return random_values(rng, shape, special=mode in ("max", "min") and rng.random() < 0.5), options


def check(mode, x, implementation=None, tolerance=2e-5, **options):
    """Holds `window_pool`'s values, indices and gradient to the oracle."""

    def run(x, **more):
        return jaxpool.window_pool(x, mode, implementation=implementation, **options, **more)

    @jax.jit
    def everything(x, cotangent):
        traced, pull_back = jax.vjp(run, x)
        indices = run(x, return_indices=True)[1] if mode in ("max", "min") else None
        return run(x), traced, indices, *pull_back(cotangent)

    cotangent = random_values(np.random.default_rng(0), jax.eval_shape(run, x).shape, x.dtype)
    values, indices, gradient = pool(mode, x, cotangent, **options)
    plain, traced, found_indices, found_gradient = everything(x, cotangent)
    for found, expected in ((plain, values), (traced, values), (found_gradient, gradient)):
        assert (found.dtype, found.shape) == (x.dtype, expected.shape)
        np.testing.assert_allclose(np.float64(found), expected, rtol=tolerance, atol=tolerance)
    if found_indices is not None:
        assert_same(found_indices, indices)
