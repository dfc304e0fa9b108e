"""What people meet in a notebook: signatures, `explain`, slips, and the program-wide default."""

import inspect
import os
import re
import subprocess
import sys
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from released.record import public_callables

import jaxpool as jp
from jaxpool._core import ranks, settings

X = jnp.ones((2, 16, 16, 32))
PUBLIC = dict(public_callables())


def test_signatures_read_as_they_are_written():
    texts = {path: str(inspect.signature(function)) for path, function in PUBLIC.items()}
    assert {path: len(text) for path, text in texts.items() if len(text) >= 900} == {}
    assert [path for path, text in texts.items() if "Sequence[jax" in text] == []


def test_whatever_takes_some_of_the_modes_numbers_takes_them_all():
    names = {path: set(inspect.signature(function).parameters) for path, function in PUBLIC.items()}
    takers = [path for path in names if "ddof" in names[path]]
    assert len(takers) > 15
    assert [path for path in takers if not names[path] >= set(settings.NAMES)] == []


@pytest.mark.parametrize("q", ["0", "1", "0.5", "0.7", "0.29", "0.999999", "0.3333333333333333"])
def test_a_quantiles_ranks_are_exact(q):
    counts = [1, 2, 11, 101, 10_001, 2**24 + 2, 2**31 - 1]
    found = ranks.of_quantile(float(q), jnp.int32(counts), np.float32)
    wanted = [Fraction(q) * (count - 1) for count in counts]
    assert found.lower.tolist() == [rank // 1 for rank in wanted]
    assert found.upper.tolist() == [-(-rank // 1) for rank in wanted]
    np.testing.assert_allclose(found.share, [float(rank % 1) for rank in wanted], 1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "quantile"}, ValueError, "needs `q`"),
        ({"mode": "quantile", "q": 90}, ValueError, "pass 0.9"),
        ({"mode": "quantile", "q": [0.1, 0.9]}, TypeError, "one number"),
        ({"mode": "median", "q": 0.5}, ValueError, "`q` applies to quantile"),
    ],
)
def test_a_bad_q(options, error, message):
    with pytest.raises(error, match=message):
        jp.global_pool(X, **options)
    with pytest.raises(error, match=message):
        jp.nnx.WindowPool(window_shape=(2, 2), **options)


class Net(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(32, rngs=nnx.Rngs(0))
        self.pool = jp.nnx.MaxPool((3, 3), 2)

    def __call__(self, x, *, mask):
        return jp.global_pool(self.pool(self.norm(x)), "std", mask=mask)


def test_explain_lists_the_poolings_of_a_model_and_leaves_it_as_it_was(native):
    model, shaped = Net(), jax.ShapeDtypeStruct(X.shape, X.dtype)
    text = jp.explain(model, shaped, mask=np.ones((2, 7, 7), bool))
    assert re.findall(r"^\d\. (\w+)", text, re.MULTILINE) == ["pool_windows", "pool_whole_axes"]
    assert "max of windows 3x3: float32[2, 16, 16, 32] -> float32[2, 7, 7, 32]" in text
    assert "native: the native kernels cover this case" in text
    assert re.search(r"std of whole axes 7x7.*\n +a shortcut: a variance", text)
    assert not model.norm.mean[...].any()
    assert "native:" not in jp.explain(model, shaped, mask=None, platform="tpu")


def test_explain_sees_through_transforms_and_caches():
    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            return jp.linen.AvgPool((3, 3), name="smooth")(x)

    @jax.jit
    def loss(x):
        step = jax.vmap(lambda x: Block().apply({}, x))
        return jax.lax.scan(lambda total, x: (total + step(x).sum(), None), 0.0, x[None])[0]

    loss(X)
    assert "in vmap(Block)/smooth" in jp.explain(loss, X)
    assert "gradient of the mean of windows 3x3" in jp.explain(jax.grad(loss), X)
    ids = np.arange(2)
    assert "sum of rows by ids" in jp.explain(jp.segment_sum, X, ids, 5)
    assert "reference:" in jp.explain(jp.PoolSpec("max", (2, 2), implementation="reference"), X)
    assert "No result" in jp.explain(jnp.sin, X)


_UNDER_THE_VARIABLE = """
import jax, jax.numpy as jnp, jaxpool as jp
x = jnp.arange(24.0).reshape(1, 6, 4)
def model(x, **how):
    return jp.max_pool(x, (3,), **how).sum() + jp.segment_sum(x[0], jnp.arange(6) % 3, 3).sum()
print("jaxpool_extreme" in str(jax.make_jaxpr(model)(x)), model(x))
print("jaxpool_extreme" in str(jax.make_jaxpr(lambda x: model(x, implementation="xla"))(x)))
"""


def test_the_program_wide_default():
    def run(value):
        environment = os.environ | {"JAXPOOL_IMPLEMENTATION": value}
        command = [sys.executable, "-c", _UNDER_THE_VARIABLE]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = run(" Reference ")
    assert done.stdout.split() == ["False", "524.0", "True"], done.stderr
    assert "Unknown `JAXPOOL_IMPLEMENTATION` 'cuda'. Use one of" in run("cuda").stderr


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: jp.max_pool({"image": X}, (2, 2)), "jax.tree.map"),
        (lambda: jp.segment_sum({"a": X}, [0, 1]), "jax.tree.map"),
        (lambda: jp.nnx.MaxPool(X), r"MaxPool\(...\)\(x\)"),
        (lambda: jp.linen.GlobalPool(X), r"jaxpool.global_pool\(x"),
        (lambda: jp.nnx.SequencePool(np.ones((3, 2))), "is a layer"),
        (lambda: jp.max_pool((2, 2), X), "an array of shape"),
        (lambda: jp.sequence_pool(X, X[..., 0] > 0), "an array of shape"),
    ],
)
def test_a_slip_gets_a_short_error(slip, advice):
    with pytest.raises((TypeError, ValueError), match=advice) as error:
        slip()
    assert len(str(error.value)) < 300


@pytest.mark.parametrize("mode", ["mean", "max", "std", "median", "count"])
@pytest.mark.parametrize("stride", [1, 3])
def test_an_empty_series_has_no_causal_window(mode, stride):
    assert jp.window_pool(jnp.ones((2, 0, 3)), mode, (4,), stride, "CAUSAL").shape == (2, 0, 3)
