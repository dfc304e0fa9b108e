"""timm's pooling layers, against timm."""

import jax
import numpy as np
import pytest
from support.conformance import assert_close, random_values

from jaxpool.interop import from_torch, pooling_layers

X = random_values(np.random.default_rng(0), (2, 3, 7, 8)) - 1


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
