"""With `lengths`, each sequence of a padded batch gets what it would get alone."""

import functools

import jax
import numpy as np
import pytest
from support import filter_oracle, oracle
from support.conformance import assert_close, assert_same, random_values

import jaxpool
from jaxpool import PoolSpec
from jaxpool.check.oracles.windows import adaptive_bins

LENGTHS = np.arange(12)
PRESENT = (np.arange(11) < LENGTHS[:, None])[..., None]
X = np.where(PRESENT, random_values(np.random.default_rng(0), (12, 11, 2)), np.float32("nan"))


def on_the_batch(pool, selects):
    """Values, indices, the cotangent and its gradient, with traced lengths."""

    @jax.jit
    def run(x, lengths, cotangent):
        values, pull_back = jax.vjp(lambda x: pool(x, lengths=lengths), x)
        indices = pool(x, lengths=lengths, return_indices=True)[1] if selects else None
        return values, indices, cotangent, *pull_back(cotangent)

    cotangent = random_values(np.random.default_rng(1), jax.eval_shape(pool, X).shape)
    return jax.tree.map(np.asarray, run(X, LENGTHS, cotangent))


def check_sequence(found, n, expected):
    (values, indices, _, gradient), count = found, expected[0].shape[1]
    assert_close(
        values[n], np.pad(expected[0][0], ((0, values.shape[1] - count), (0, 0)), constant_values=7)
    )
    assert_close(gradient[n], np.pad(expected[2][0], ((0, 11 - n), (0, 0))))
    if indices is not None:
        assert_same(indices[n, :count], expected[1][0])
        assert (indices[n, count:] == -1).all()


def pair_for(padding, n, extent, stride):
    total = max((-(-n // stride) - 1) * stride + extent - n, 0)
    named = {"SAME": (total // 2, total - total // 2), "CAUSAL": (extent - 1, 0)}
    return named[padding] if isinstance(padding, str) else padding[0]


@pytest.mark.parametrize(
    ("mode", "window", "stride", "padding", "options"),
    [
        ("max", 3, 2, "SAME", {}),
        ("min", 2, 3, [(1, -1)], {"ceil_mode": True, "dilation": 2}),
        ("mean", 4, 3, "SAME", {}),
        ("mean", 3, 2, [(4, 2)], {"ceil_mode": "keep"}),
        ("mean", 3, 1, "CAUSAL", {"count_include_pad": False}),
        ("max", 4, 2, [(3, 3)], {"boundary": "reflect"}),
        ("std", 3, 2, "SAME", {"boundary": "wrap"}),
        ("lp", 4, 3, [(0, 0)], {}),
    ],
)
def test_windows(mode, window, stride, padding, options):
    spec = PoolSpec(mode, (window,), stride, padding, empty=7, **options)
    found, counts = on_the_batch(spec, mode in ("max", "min")), spec.output_lengths(LENGTHS)
    for n, count in enumerate(counts.tolist()):
        pair = pair_for(padding, n, (window - 1) * options.get("dilation", 1) + 1, stride)
        try:
            assert spec.output_shape((n, 2))[0] == count
        except ValueError:
            assert count == 0
        expected = [np.zeros((1, size, 2)) for size in (0, 0, n)]
        if count:
            arrays = X[n : n + 1, :n], found[2][n : n + 1]
            expected = filter_oracle.pool(
                mode, *arrays, (window,), stride, [pair], empty=7, **options
            )
        check_sequence(found, n, expected)


@pytest.mark.parametrize(("mode", "bins"), [("max", 4), ("mean", 1), ("mean", 13)])
def test_adaptive_bins(mode, bins):
    pool = jaxpool.adaptive_max_pool if mode == "max" else jaxpool.adaptive_avg_pool
    found = on_the_batch(functools.partial(pool, output_shape=(bins,), empty=7), mode == "max")
    for n in LENGTHS.tolist():
        arguments = X[n : n + 1, :n], [1], [adaptive_bins(n, bins)]
        expected = oracle.pool_groups(mode, *arguments, empty=7, cotangent=found[2][n : n + 1])
        check_sequence(found, n, expected)


def test_same_padding_follows_the_sequences_own_length():
    x = np.float32([[[1, 2, 3, 4, 5, 0, 0, 0]] * 2])
    found = jaxpool.max_pool(x, 3, 2, "SAME", axes=-1, lengths=[5])
    assert found.tolist() == [[[2, 4, 5, -np.inf]] * 2]


def test_masks_and_weights_move_with_their_sequence():
    x, weights = np.float32([[1, 2, 3, 4, 5, 9]]), np.float32([1, 3, 1, 1, 0, 1])
    options = {"axes": 1, "lengths": [5], "weights": weights[None], "mask": x != 3}
    assert jaxpool.window_pool(x, "mean", 3, 2, "SAME", **options).tolist() == [[1.75, 2.5, 4]]


@pytest.mark.parametrize(
    ("lengths", "message"), [([12] * 12, "from 0 to 11"), ([1, 2], "`lengths` has shape")]
)
def test_bad_lengths(lengths, message):
    with pytest.raises(ValueError, match=message):
        jaxpool.max_pool(X, (3,), lengths=lengths)
