"""What a type checker makes of users' code."""

import re
import subprocess
import sys

import pytest

import jaxpool

# With `--warn-unused-ignores`, a line that mypy should refuse and accepts is an error too.
FUNCTIONS = """
from typing import assert_type
import jax, jaxpool
from jax import Array
from jaxpool import PaddedArray, PoolSpec
from jaxpool import max_pol  # type: ignore[attr-defined]

x, spec = jax.numpy.ones((2, 4, 4, 1)), PoolSpec("max", (2, 2))
assert_type(jaxpool.max_pool(x, (2, 2), 2, [(0, 1), 1]), Array)
assert_type(jaxpool.min_pool(x, (2, 2), return_indices=True), tuple[Array, Array])
assert_type(jaxpool.adaptive_max_pool(x, (2, None)), Array)
assert_type(jaxpool.sequence_pool(x, lengths=[[1, 2]], mask=None), Array)
assert_type(jaxpool.sharded_pool(x, spec), Array)
split = jaxpool.distribute(x, jax.make_mesh((1,), ("a",)), jax.P("a"))
assert_type(jaxpool.sharded_pool(split, spec), PaddedArray)
jaxpool.max_pool(x, (2, 2), padding=1.5)  # type: ignore[call-overload]
jaxpool.avg_pool(x, (2, 2), implementation="cuda")  # type: ignore[arg-type]
"""
LAYERS = """
from typing import assert_type
from jax import Array
from jaxpool import PaddedArray, PoolSpec
from jaxpool.API import *

Pair = tuple[Array, Array]
Sharded = Array | PaddedArray

def program(x: Array, spec: PoolSpec, flag: bool) -> None:
    assert_type(MaxPool((2, 2))(x), Array)
    assert_type(MaxPool((2, 2), return_indices=False)(x, mask=x), Array)
    assert_type(MaxPool((2, 2), return_indices=True)(x), Pair)
    assert_type(MaxPool((2, 2), return_indices=flag)(x), Array | Pair)
    assert_type(MinPool((2, 2), 2, "SAME")(x), Array)
    assert_type(MinPool((2, 2), return_indices=True)(x), Pair)
    assert_type(AvgPool((2, 2), 2, 1, False)(x), Array)
    assert_type(LpPool((2, 2), p=3)(x), Array)
    assert_type(StochasticPool((2, 2))(x, deterministic=True), Array)
    assert_type(StochasticPool((2, 2), return_indices=True)(x), Pair)
    assert_type(GlobalPool("max")(x), Array)
    assert_type(AdaptiveAvgPool((2, None))(x), Array)
    assert_type(AdaptiveMaxPool((2, 2))(x), Array)
    assert_type(AdaptiveMaxPool((2, 2), return_indices=True)(x), Pair)
    assert_type(PyramidPool()(x), Array)
    assert_type(MaxUnpool()(x, x, (4, 4)), Array)
    assert_type(RoIPool(7)(x, x), Array)
    assert_type(RoIAlign(7, aligned=False)(x, x, [0, 1]), Array)
    assert_type(SequencePool()(x, lengths=[1, 2]), Array)
    assert_type(SequencePool("max", return_indices=True)(x), Pair)
    assert_type(ShardedPool(spec)(x), Sharded)
    assert_type(ShardedPool(spec, return_indices=True)(x), tuple[Sharded, Sharded])
    assert_type(GeM(3.0)(x), Array)
    assert_type(AttentionPool(8, num_heads=2)(x, mask=x), Array)
    MaxPool(1.5)  # type: ignore
    MaxPool((2, 2), stride=2)  # type: ignore
    MaxPool((2, 2))("x")  # type: ignore
    AvgPool((2, 2))(x, weights=x)  # type: ignore
    GlobalPool(implementation="fast")  # type: ignore
    GeM(eps="small")  # type: ignore
    ShardedPool(spec, mesh="x")  # type: ignore
"""


def test_mypy_sees_results_and_mistakes(tmp_path):
    pytest.importorskip("mypy")
    public = "\n".join(f"reveal_type(jaxpool.{name})" for name in jaxpool.__all__)
    programs = {api: LAYERS.replace("API", api) for api in ("nnx", "linen")}
    for name, program in (programs | {"functions": FUNCTIONS + public}).items():
        (tmp_path / f"uses_{name}.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--warn-unused-ignores", "--follow-imports=silent"]
    done = subprocess.run([*command, *tmp_path.glob("*.py")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    revealed = re.findall(r'Revealed type is "(.*)"', done.stdout)
    assert len(revealed) == len(jaxpool.__all__)
    assert not [found for found in revealed if re.search(r"(^|-> )Any\b", found)]
