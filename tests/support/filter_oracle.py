"""Any statistic of windows with boundaries, footprints and weights, one NumPy call to a window."""

import itertools

import jax
import numpy as np

import jaxpool
from support import oracle
from support.conformance import assert_same, pick, random_geometry, random_values


def _taps_along(size, window, stride, dilation, pair, boundary, ceil_mode):
    """For each window: what each tap reads. -1 is padding, and -2 lies beyond that."""
    low, high = pair
    widths = max(low, 0), max(high, 0)
    fill = {"mode": boundary} if boundary else {"constant_values": -1}
    line = np.pad(np.arange(size), widths, **fill)[-min(low, 0) :][: low + size + high]
    count = len(oracle.windows_along(size, window, stride, dilation, pair, ceil_mode))
    line = np.append(line, [-2] * (window * dilation + stride))
    return [line[o * stride :: dilation][:window] for o in range(count)]


def _statistic(mode, x, w, counted, ddof, p):
    """The value, its slope for each element, and the winner."""
    first = lambda value: np.eye(len(x))[np.argmax((x == value) | np.isnan(x))]  # noqa: E731
    match mode:
        case "max" | "min":
            value = getattr(np, mode)(x)
            return value, first(value), first(value).argmax()
        case "median":
            low, high = np.sort(x)[[(len(x) - 1) // 2, len(x) // 2]]
            return np.median(x), (first(low) + first(high)) / 2, 0
        case "sum" | "mean":
            divisor = 1 if mode == "sum" else w.sum() + counted
            return (w * x).sum() / divisor, w / divisor, 0
        case "lp":
            value = np.linalg.norm(x, p)
            return value, np.where(x == 0, 0, np.sign(x) * (np.abs(x) / value) ** (p - 1)), 0
        case "logsumexp":
            value = np.logaddexp.reduce(x + np.log(w))
            return value, w * np.exp(x - value), 0
        case "prod":
            return x.prod(), [np.delete(x, n).prod() for n in range(len(x))], 0
    centred = (x - x[0]) - np.average(x - x[0], weights=w)
    value, slope = (w * centred**2).sum() / (w.sum() - ddof), 2 * w * centred / (w.sum() - ddof)
    if mode == "var":
        return value, slope, 0
    return value**0.5, slope / (2 * value**0.5) if value else 0 * x, 0


def pool(
    mode, x, cotangent, window_shape, strides, padding, *, boundary=None, dilation=1, ddof=0, p=2,
    ceil_mode=False, footprint=None, mask=True, weights=None, count_include_pad=True, empty=None,
):  # fmt: skip
    """Values, indices and gradient of `[batch, *spatial, channels]`, in float64."""
    rank, spatial = len(window_shape), x.shape[1:-1]
    columns = (
        oracle.per_axis(v, rank) for v in (window_shape, strides, dilation, padding, boundary)
    )
    lines = [_taps_along(*row, ceil_mode) for row in zip(spatial, *columns, strict=True)]
    chosen = np.ones(window_shape, bool) if footprint is None else np.asarray(footprint, bool)
    w = np.broadcast_to(np.where(mask, 1.0 if weights is None else weights, 0), x.shape)
    # Weights of 0 still have a sum.
    present = np.broadcast_to(mask, x.shape) if mode == "sum" else w != 0
    default = oracle.identity(np.float64, mode) if mode in ("max", "min") else 0
    x, shape = np.asarray(x, np.float64), (len(x), *map(len, lines), x.shape[-1])
    values = np.full(shape, default if empty is None else empty, np.float64)
    indices, gradient = np.full(shape, -1), np.zeros(x.shape)
    for at in np.ndindex(*shape[1:-1]):
        taps = itertools.product(*(line[o] for line, o in zip(lines, at, strict=True)))
        taps = np.array(list(taps))[chosen.ravel()]
        padded = (taps.min(1) == -1).sum() * (count_include_pad and weights is None)
        taps = taps[taps.min(1) >= 0]
        for n, c in np.ndindex(shape[0], shape[-1]):
            own = taps[present[n, *taps.T, c]].T
            if not own.size or (ddof and w[n, *own, c].sum() <= ddof):
                continue
            with np.errstate(all="ignore"):
                found = _statistic(mode, x[n, *own, c], w[n, *own, c], padded, ddof, p)
            values[n, *at, c], slope, winner = found
            indices[n, *at, c] = np.ravel_multi_index(own[:, winner], spatial)
            np.add.at(gradient, (n, *own, c), np.multiply(slope, float(cotangent[n, *at, c])))
    return values, indices, gradient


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
