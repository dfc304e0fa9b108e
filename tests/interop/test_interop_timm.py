"""timm's pooling layers, against timm."""

import functools
import importlib
import subprocess
import sys

import jax
import numpy as np
import pytest
from support.conformance import assert_close, random_values

from jaxpool.interop import from_torch, pooling_layers

X = random_values(np.random.default_rng(0), (2, 3, 7, 8)) - 1
# A fast head's max shares its gradient among ties, and jaxpool gives it to the first.
UNTIED = np.random.default_rng(0).permutation(X.size).reshape(X.shape).astype(np.float32) / 64 - 3


def assert_matches(torch, module):
    x = torch.tensor(X, requires_grad=True)
    expected = module(x)
    expected.backward(expected.detach())
    y, pull_back = jax.vjp(from_torch(module), X)
    assert_close(y, expected.detach().numpy())
    assert_close(pull_back(y)[0], x.grad.numpy())
    (pool,) = pooling_layers(torch.nn.Sequential(module), "torch", axes=(1, 2)).values()
    assert_close(np.moveaxis(pool(np.moveaxis(X, 1, -1)), -1, 1), expected.detach().numpy())


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("window", "stride"), [(3, 2), (2, 2), ((4, 2), (1, 3)), (1, 4)])
def test_same_padding(torch, timm, window, stride, ceil_mode):
    for module in (
        timm.MaxPool2dSame(window, stride, ceil_mode=ceil_mode),
        timm.MaxPool2dSame(window, stride, dilation=2, ceil_mode=ceil_mode),
        timm.AvgPool2dSame(window, stride, ceil_mode=ceil_mode),
        timm.AvgPool2dSame(window, stride, ceil_mode=ceil_mode, count_include_pad=False),
    ):
        assert_matches(torch, module)


def test_an_average_of_older_versions_counts_its_padding(torch, timm):
    class AvgPool2dSame(timm.AvgPool2dSame):
        def forward(self, x):
            padded = timm.pad_same(x, self.kernel_size, self.stride)
            return torch.nn.functional.avg_pool2d(padded, self.kernel_size, self.stride)

    assert_matches(torch, AvgPool2dSame(2, 2, count_include_pad=False))


@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
@pytest.mark.parametrize(("size", "stride"), [(2, 1), (2, 2), (3, 2), (3, 3), (4, 2), (5, 2)])
def test_blur(torch, timm, size, stride, pad_mode):
    assert_matches(torch, timm.BlurPool2d(3, size, stride, pad_mode))


def test_another_package_s_blur_is_refused(torch):
    class BlurPool2d(torch.nn.Module):
        kernel_size, stride = 3, 2

    with pytest.raises(ValueError, match="not timm's"):
        from_torch(BlurPool2d())


@pytest.fixture
def heads(timm):
    return importlib.import_module("timm.layers.adaptive_avgmax_pool")


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("pool_type", ["avg", "max", "avgmax", "catavgmax"])
def test_heads(torch, heads, pool_type, flatten):
    select = functools.partial(heads.SelectAdaptivePool2d, flatten=flatten)
    last = np.moveaxis(UNTIED, 1, -1)
    for module in (
        select(1, pool_type),
        select((2, 3), pool_type),
        select(1, "fast" if pool_type == "avg" else f"fast{pool_type}"),
    ):
        x = torch.tensor(UNTIED, requires_grad=True)
        expected = module(x)
        expected.backward(expected.detach())
        y, pull_back = jax.vjp(from_torch(module), UNTIED)
        assert_close(y, expected.detach().numpy())
        assert_close(pull_back(y)[0], x.grad.numpy())
        moved = from_torch(module, axes=(1, 2))(last)
        assert_close(moved if flatten else np.moveaxis(moved, -1, 1), expected.detach().numpy())
        assert_close(
            pooling_layers(module, "torch")["pool"](UNTIED), module.pool(x).detach().numpy()
        )
    fast = type(select(1, f"fast{pool_type}").pool)
    for module, x in [
        (select(1, pool_type, input_fmt="NHWC"), last),
        (fast(flatten, "NLC"), UNTIED[0]),
        (fast(flatten, "NCL"), UNTIED[0]),
    ]:
        assert_close(from_torch(module)(x), module(torch.tensor(x)).numpy())


def test_heads_that_cannot_be_read(torch, heads):
    class FastAdaptiveAvgPool(heads.FastAdaptiveAvgPool):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(ValueError, match="FastAdaptiveAvgPool, which jaxpool cannot reproduce"):
        from_torch(FastAdaptiveAvgPool())
    with pytest.raises(ValueError, match="takes a batch axis"):
        from_torch(heads.AdaptiveCatAvgMaxPool2d())(X[0])


SWIN = """
import sys
from unittest import mock

import numpy as np, torch
from jaxpool.interop import pooling_layers

# timm imports torchvision for its transforms, of which building a model uses none.
for name in ("", ".ops", ".ops.misc", ".models", ".models.feature_extraction", ".datasets",
             ".transforms", ".transforms.functional"):
    sys.modules["torchvision" + name] = mock.MagicMock()
import timm

with torch.device("meta"):
    model = timm.create_model("swin_tiny_patch4_window7_224")
((name, pool),) = pooling_layers(model, "torch").items()
x = torch.arange(120.0).reshape(2, 3, 4, 5)
print(name, np.array_equal(pool(x.numpy()), model.head.global_pool(x).numpy()))
"""


def test_a_stock_swin(torch, require_peer):
    require_peer("timm")
    done = subprocess.run([sys.executable, "-c", SWIN], capture_output=True, text=True)
    assert done.stdout.split() == ["head.global_pool.pool", "True"], done.stderr
