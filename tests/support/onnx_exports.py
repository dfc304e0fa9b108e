"""Poolings beside NumPy. Run as a program, this exports them through jax2onnx into a folder."""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jaxpool


class Case(NamedTuple):
    function: object
    arguments: tuple
    expected: np.ndarray
    any_batch: bool = True


_random = np.random.default_rng(0)
IMAGES = _random.standard_normal((3, 8, 9, 4), np.float32)
SCORES = _random.standard_normal((3, 7), np.float32)
LENGTHS = np.int32([7, 3, 2])
REAL = np.arange(7) < LENGTHS[:, None]
SEQUENCES = np.where(REAL[..., None], IMAGES[:, :7, 0], np.float32("nan"))
ROWS, IDS = IMAGES[0, 0], np.int32([2, 0, 1, 1, 0, 2, 2, 0, 1])
STATISTICS = {
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "sum": np.sum,
    "std": np.std,
    "var": np.var,
    "logsumexp": lambda x, axis: np.log(np.exp(x).sum(axis)),
}


def _each_sequence(pool):
    return np.stack(
        [pool(x[:n], s[:n]) for x, s, n in zip(SEQUENCES, SCORES, LENGTHS, strict=True)]
    )


def _by_lengths(x, lengths, mode):
    return jaxpool.sequence_pool(x, mode, lengths=lengths)


def _statistics():
    windows = sliding_window_view(IMAGES, (3, 2), (1, 2))[:, ::2, ::2]
    for mode, plain in STATISTICS.items():
        pool = partial(jaxpool.window_pool, mode=mode, window_shape=(3, 2), strides=2)
        yield f"windows {mode}", Case(pool, (IMAGES,), plain(windows, (-2, -1)))
        pool = partial(jaxpool.global_pool, mode=mode)
        yield f"global {mode}", Case(pool, (IMAGES,), plain(IMAGES, (1, 2)))
        expected = _each_sequence(lambda x, _, plain=plain: plain(x, 0))
        pool = partial(_by_lengths, mode=mode)
        yield f"lengths {mode}", Case(pool, (SEQUENCES, LENGTHS), expected)
        expected = np.stack([plain(ROWS[group == IDS], 0) for group in range(3)])
        pool = partial(jaxpool.segment_pool, num_segments=3, mode=mode)
        yield f"segments {mode}", Case(pool, (ROWS, IDS), expected)
    pool = partial(jaxpool.lp_pool, window_shape=(3, 2), strides=2)
    yield "L2", Case(pool, (IMAGES,), np.sqrt((windows**2).sum((-2, -1))))


def _sequences():
    yield "whole sequences", Case(jaxpool.sequence_pool, (IMAGES[:, 0],), IMAGES[:, 0].mean(1))
    last = _each_sequence(lambda x, _: x[-1])
    yield "last", Case(partial(_by_lengths, mode="last"), (SEQUENCES, LENGTHS), last)
    yield (
        "mask",
        Case(
            lambda x, mask: jaxpool.sequence_pool(x, mask=mask),
            (SEQUENCES, REAL.astype(np.int32)),
            _each_sequence(lambda x, _: x.mean(0)),
        ),
    )
    by_scores = _each_sequence(lambda x, s: np.average(x, 0, np.exp(s)))
    for name, given in (("scores", SCORES), ("weights", np.exp(SCORES))):
        yield (
            name,
            Case(
                lambda x, n, w, name=name: jaxpool.sequence_pool(x, lengths=n, **{name: w}),
                (SEQUENCES, LENGTHS, given),
                by_scores,
            ),
        )
    yield (
        "attention",
        Case(
            lambda x, n: jaxpool.attention_pool(x, ROWS[0], lengths=n),
            (SEQUENCES, LENGTHS),
            _each_sequence(lambda x, _: np.average(x, 0, np.exp(x @ ROWS[0] / 2))),
        ),
    )
    means = np.stack([ROWS[:2].mean(0), np.zeros(4), ROWS[2:].mean(0)])
    yield "ragged", Case(jaxpool.ragged_pool, (ROWS, np.int32([0, 2, 2, 9])), means, False)


def _family():
    bins = [[IMAGES[:, a:b, c : c + 5] for c in (0, 4)] for a, b in ((0, 3), (2, 6), (5, 8))]
    for pool, plain in ((jaxpool.adaptive_avg_pool, np.mean), (jaxpool.adaptive_max_pool, np.max)):
        expected = np.stack([np.stack([plain(b, (1, 2)) for b in row], 1) for row in bins], 1)
        yield pool.__name__, Case(partial(pool, output_shape=(3, 2)), (IMAGES,), expected)
    yield "GeM", Case(jaxpool.gem_pool, (IMAGES,), np.cbrt((IMAGES.clip(1e-6) ** 3).mean((1, 2))))
    pool = partial(jaxpool.global_pool, mode="std")
    yield "huge std", Case(pool, (IMAGES * 1e30,), IMAGES.std((1, 2)) * 1e30)


CASES = dict([*_statistics(), *_sequences(), *_family()])

if __name__ == "__main__":
    import jax2onnx

    for name, case in CASES.items():
        shapes = [
            jax.ShapeDtypeStruct(("B", *a.shape[1:]) if case.any_batch else a.shape, a.dtype)
            for a in case.arguments
        ]
        model = jax2onnx.to_onnx(lambda *arrays, case=case: case.function(*arrays), shapes)
        Path(sys.argv[1], f"{name}.onnx").write_bytes(model.SerializeToString())
