"""Bad arguments to window pooling: each error names the argument and says what to do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpool import PoolSpec, avg_pool, explain, lp_pool, max_pool

X = np.ones((1, 4, 4, 2), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window_shape": 2}, r"window_shape.*\(2, 2\)"),
        ({"window_shape": ()}, "window_shape.*empty"),
        ({"window_shape": (2, 0)}, "window_shape.*from 1.*got 0"),
        ({"window_shape": (2.0, 2)}, "window_shape.*integers.*2.0"),
        ({"window_shape": (True, 2)}, "window_shape.*integers"),
        ({"window_shape": (5, 2)}, "window_shape.*larger.*smaller window"),
        ({"window_shape": (2,) * 4}, "inputs.*at least 5 axes.*axes"),
        ({"window_shape": (10**9, 2), "padding": "SAME"}, "window_shape.*1048576"),
        ({"window_shape": (10**6, 10**6), "padding": "SAME"}, "window_shape.*too large"),
        ({"window_shape": None, "strides": 2}, "strides.*window_shape=None"),
        ({"strides": 0}, "strides.*from 1"),
        ({"strides": (1, 1, 1)}, "strides.*3 entries.*one per pooled axis"),
        ({"dilation": -1}, "dilation.*from 1"),
        ({"dilation": 4}, "window_shape.*dilated to 5"),
        ({"padding": "full"}, "padding.*'full'.*same_lower"),
        ({"padding": [(1, 2, 3), 1]}, r"padding.*\(low, high\)"),
        ({"padding": 1.5}, "padding.*integers"),
        ({"padding": -3}, "padding.*crops all"),
        ({"padding": 10**9}, "padding.*1048576"),
        ({"padding": 10**6}, "padding.*smaller"),
        ({"window_shape": (2,), "padding": (1, 2)}, r"padding.*\[\(1, 2\)\]"),
        ({"ceil_mode": "ceil"}, 'ceil_mode.*"keep"'),
        ({"axes": (1, 4)}, "axes.*out of range.*-4 to 3"),
        ({"axes": (1, -3)}, "axes.*repeats"),
        ({"axes": (1,)}, "window_shape.*2 entries"),
        ({"mask": np.ones((4, 3), bool)}, r"`mask` of shape \(4, 3\).*\(1, 4, 4\) or \(4, 4\)"),
        ({"empty": [0, 1]}, "empty.*scalar"),
        ({"empty": "zero"}, "empty.*number"),
        ({"return_indices": "yes"}, "return_indices.*True or False"),
        ({"implementation": "cuda"}, "implementation.*native, xla, reference"),
        ({"inputs": "image.png"}, "inputs.*array"),
        ({"inputs": X * 1j}, "inputs.*complex64.*abs"),
        ({"inputs": np.uint8(X), "empty": -1}, "empty.*uint8.*0 to 255"),
        ({"inputs": np.int32(X), "implementation": "native"}, "implementation.*int32.*None"),
    ],
)
def test_max_pool(options, message):
    max_pool(X, (2, 2))  # equal-looking good arguments must not be mistaken for these
    with pytest.raises((ValueError, TypeError), match=message):
        max_pool(**{"inputs": X, "window_shape": (2, 2), **options})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: avg_pool(X, (2, 2), divisor=0), "divisor.*positive"),
        (lambda: avg_pool(X, (2, 2), divisor=2.5, dtype="int8"), "divisor.*integers"),
        (lambda: avg_pool(X, (2, 2), dtype="text"), "dtype.*float32"),
        (lambda: avg_pool(X, (2, 2), count_include_pad=(True,)), "count_include_pad.*1 entries"),
        (lambda: avg_pool(X, (2, 2), count_include_pad="no"), "count_include_pad.*True or False"),
        (lambda: lp_pool(X, (2, 2), p=0), "`p`.*positive"),
        (lambda: lp_pool(X, (2, 2), p=float("nan")), "`p`.*positive"),
        (lambda: lp_pool(X, (2, 2), implementation="native"), "no native kernel for this"),
        (lambda: jax.jit(max_pool)(X, (2, 2)), "window_shape.*static_argnames"),
        (lambda: PoolSpec("midrange", (2,)), "mode.*max, min, mean, sum, lp"),
        (lambda: PoolSpec("max", (2,), divisor=2), "divisor.*mean"),
        (lambda: PoolSpec("mean", (2,))(X, return_indices=True), "return_indices.*max or min"),
        (lambda: PoolSpec("max", (2, 2)).backward(X, X), r"cotangent.*\(1, 3, 3, 2\)"),
        (lambda: PoolSpec("max", (1, 1)).backward(X, X, factor=1), "factor.*accumulate_into"),
        (lambda: PoolSpec("max", (1, 1)).backward(X, X, X[0]), "accumulate_into.*shape"),
        (lambda: PoolSpec("max", (1, 1)).output_shape(4), "input_shape.*tuple"),
        (lambda: explain(max_pool, X.shape, X.dtype), "spec.*PoolSpec"),
    ],
)
def test_other_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_sizes_past_an_index_are_refused():
    plane = jax.ShapeDtypeStruct((50_000, 50_000, 1), jnp.uint8)
    assert jax.eval_shape(lambda x: max_pool(x, (2, 2), 2), plane).shape == (25_000, 25_000, 1)
    with pytest.raises(ValueError, match=r"return_indices.*int32"):
        jax.eval_shape(lambda x: max_pool(x, (2, 2), 2, return_indices=True), plane)
    with pytest.raises(ValueError, match="int32 indices"):
        jax.eval_shape(lambda x: max_pool(x, (2,)), jax.ShapeDtypeStruct((2**31, 1), jnp.uint8))
