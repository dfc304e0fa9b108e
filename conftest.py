"""Settings shared by the tests and the docstring examples."""

import gc
import importlib.metadata
import importlib.util
import os
import sys
import types

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
# The suite's time goes into compiling thousands of small programs, most of it in LLVM.
_QUICK = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib") in ("0.7.2", "0.10.2"):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)

import jax
import jax.numpy as jnp
import pytest
from hypothesis import HealthCheck, settings
from support.conformance import PORTABLE

import jaxpool
from jaxpool._kernels.native import library

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

# More time goes into recording each operation's stack, and into walking JAX's caches for garbage.
jax.config.update("jax_include_full_tracebacks_in_locations", False)
gc.set_threshold(200_000, 50, 100)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# `pytest -m quick`: the hand-worked values, the errors and the docstrings' examples.
_QUICK_FILES = (
    "test_window_pitfalls",
    "test_window_errors",
    "test_sequence_arguments",
    "test_spec",
)


def _is_extended(item):
    """Other platforms' kernels, and instruction sets that are rare or that other tests get."""
    grid = getattr(getattr(item, "callspec", None), "params", {})
    runs_on = grid.get("formulation") or grid.get("backend")
    return runs_on in ("xla:gpu", "xla:tpu", "baseline", "avx512")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in getattr(item, "fixturenames", ()):
            item.add_marker("torch")
        if item.path.stem in _QUICK_FILES or isinstance(item, pytest.DoctestItem):
            item.add_marker("quick")
        elif _is_extended(item):
            item.add_marker("extended")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, jaxpool=jaxpool)


def _required(variable):
    return os.environ.get(variable, "0") not in ("", "0")


def _require_peer(name):
    """CI names the peers that it installs in JAXPOOL_PEERS, so that their tests cannot skip."""
    if name not in os.environ.get("JAXPOOL_PEERS", "").split() and not importlib.util.find_spec(
        name
    ):
        pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def require_peer():
    return _require_peer


@pytest.fixture
def timm(torch, monkeypatch):
    """Its pooling layers, as `timm.layers`. The package's own `__init__` files need torchvision."""
    _require_peer("timm")
    layers = types.ModuleType("timm.layers")
    (folder,) = importlib.util.find_spec("timm").submodule_search_locations
    layers.__path__ = [os.path.join(folder, "layers")]
    monkeypatch.setitem(sys.modules, "timm", types.ModuleType("timm"))
    monkeypatch.setitem(sys.modules, "timm.layers", layers)
    for name in ("pool2d_same", "blur_pool"):
        found = vars(importlib.import_module(f"timm.layers.{name}"))
        vars(layers).update({key: value for key, value in found.items() if key[0] != "_"})
    return layers


@pytest.fixture(scope="session")
def torch():
    _require_peer("torch")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def keras():
    _require_peer("keras")
    os.environ["KERAS_BACKEND"] = "jax"
    return importlib.import_module("keras")


@pytest.fixture(scope="session")
def jax2onnx():
    """Not imported here, since it changes JAX for the whole process."""
    _require_peer("jax2onnx")


@pytest.fixture(scope="session")
def native():
    explanation = jaxpool.explain(jaxpool.PoolSpec("max", (2,)), (4, 1), "float32")
    if not explanation.startswith("native"):
        (pytest.fail if _required("JAXPOOL_REQUIRE_NATIVE") else pytest.skip)(explanation)


@pytest.fixture
def load_kernels(native, monkeypatch):
    """Switches to the kernels for one instruction set."""

    def load(instruction_set):
        monkeypatch.setenv("JAXPOOL_ISA", instruction_set)
        if library.load().instruction_set != instruction_set:
            pytest.skip(f"this CPU has no {instruction_set}")
        jax.clear_caches()  # compiled programs name their library

    yield load
    jax.clear_caches()


@pytest.fixture(params=library.INSTRUCTION_SETS)
def instruction_set(request, load_kernels):
    load_kernels(request.param)
    return request.param


@pytest.fixture(params=[None, "reference", "xla", "native"], ids=lambda name: name or "default")
def implementation(request):
    """None is what users run: it chooses among the others' kernels by the shapes."""
    if request.param == "native":
        request.getfixturevalue("native")
    return request.param


@pytest.fixture(params=[None, *PORTABLE, "native"], ids=lambda name: name or "default")
def formulation(request):
    """As `implementation`, with what each platform would run."""
    if request.param == "native":
        request.getfixturevalue("native")
    return request.param
