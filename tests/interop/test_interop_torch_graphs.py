"""A PyTorch model that pools never gives an empty listing, however it was captured or calls."""

import io

import pytest

from jaxpool import PoolSpec
from jaxpool.interop import pooling_layers


def reloaded(torch, model, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, x), file)
    file.seek(0)
    return torch.jit.load(file)


def exported(torch, model, x):
    return torch.export.export(model, (x,))


def made_fx(torch, model, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(model)(x)


CAPTURES = {
    "export": lambda *given: exported(*given).module(),
    "decomposed": lambda *given: exported(*given).run_decompositions().module(),
    "unflatten": lambda torch, *given: torch.export.unflatten(exported(torch, *given)),
    "make_fx": made_fx,
    "script": lambda torch, model, x: torch.jit.script(model),
    "trace": lambda torch, model, x: torch.jit.trace(model, x),
    "freeze": lambda torch, model, x: torch.jit.freeze(torch.jit.script(model)),
    "reloaded": reloaded,
}


@pytest.fixture
def called(torch):
    class Called(torch.nn.Module):
        def forward(self, x):
            return torch.max_pool2d(x, [2, 2])

    return Called()


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_model_that_pools_is_an_error(torch, called, capture):
    nn, x = torch.nn, torch.ones(1, 2, 4, 4)

    def captured(layer):
        return CAPTURES[capture](torch, nn.Sequential(nn.ReLU(), layer).eval(), x)

    for layer, operator in [
        (nn.AvgPool2d(2), "avg_pool2d"),
        (called, "max_pool2d"),
        (nn.AdaptiveAvgPool2d(1), "adaptive_avg_pool2d|mean"),
    ]:
        model = captured(layer)
        for given in (model, nn.Sequential(model)):
            with pytest.raises(ValueError, match=rf"graph that calls `({operator}).*as it was"):
                pooling_layers(given, "torch")
        with pytest.warns(UserWarning, match="is left out") as caught:
            beside = pooling_layers(nn.Sequential(model, nn.MaxPool1d(2)), "torch", strict=False)
        assert (list(beside), len(caught)) == (["1"], 1)
    assert pooling_layers(captured(nn.Tanh()), "torch") == {}


def test_a_torch_program_or_function_is_no_module(torch, called):
    x = torch.ones(1, 2, 4, 4)
    for given in (exported(torch, called, x), torch.jit.trace(lambda x: called(x), x)):
        with pytest.raises(TypeError, match="the module that it was made from"):
            pooling_layers(given, "torch")


def test_an_unflattened_module_that_is_called_twice(torch, called):
    class Twice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = called

        def forward(self, x):
            return self.inner(self.inner(x))

    program = torch.export.export(
        Twice(), (torch.ones(1, 2, 4, 4),), preserve_module_call_signature=("inner",)
    )
    with pytest.raises(ValueError, match="graph that calls `max_pool2d`"):
        pooling_layers(torch.export.unflatten(program), "torch")


@pytest.mark.parametrize("capture", ["symbolic_trace", "compile"])
def test_the_modules_that_a_capture_keeps_are_read(torch, called, capture):
    class MeanPool(torch.nn.Module):
        def forward(self, x):
            return x.mean((2, 3))

    def listed(layer):
        model = torch.nn.Sequential(layer)
        if capture == "compile":
            return pooling_layers(torch.compile(model, backend="eager"), "torch")
        return pooling_layers(torch.fx.symbolic_trace(model), "torch")

    expected = PoolSpec("max", (3, 3), 2, 1, axes=(-2, -1))
    assert list(listed(torch.nn.MaxPool2d(3, 2, 1)).values()) == [expected]
    with pytest.raises(ValueError, match="`max_pool2d`"):
        listed(called)
    with pytest.raises(ValueError, match=r"`mean`|MeanPool"):
        listed(MeanPool())


def test_a_forward_that_pools_through_no_python_function(torch):

    traced = torch.jit.trace(lambda x: torch.max_pool1d(x, 2), torch.ones(1, 1, 4))

    def by_script(self, x):
        return traced(x)

    def by_operator(self, x):
        return torch.ops.aten.avg_pool3d.default(x, [2, 2, 2])

    def by_import(self, x):
        from torch.nn import functional

        return functional.lp_pool1d(x, 2, 2)

    for forward, name in [
        (by_script, "max_pool1d"),
        (by_operator, "avg_pool3d"),
        (by_import, "lp_pool1d"),
    ]:
        model = type("Model", (torch.nn.Module,), {"forward": forward})()
        with pytest.raises(ValueError, match=f"Its code calls `{name}`,"):
            pooling_layers(model, "torch")
