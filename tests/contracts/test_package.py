"""The package as a whole: what importing it does, how its modules depend, and its fallbacks."""

import ast
import importlib
import importlib.metadata
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import pytest
from support.versions import lenient_promotion

import jaxpool
from jaxpool import demo

ROOT = Path(jaxpool.__file__).parent
# A module may import from its own entry and from earlier rows.
LAYERS = [
    ["_core"],
    ["_statistics"],
    ["_kernels"],
    ["_primitives"],
    ["_window"],
    ["_rows"],
    ["_ops"],
    ["_sharded", "interop"],
    ["_layers"],
    ["nnx", "linen"],
    ["__init__"],
    ["demo", "check"],
]
GRADIENT = """
import jax, jaxpool
spec = jaxpool.PoolSpec("max", 2, axes=0)
for _ in range(2):
    print(jax.grad(lambda x: spec(x).sum())(jax.numpy.array([1.0, 5.0, 2.0])))
print(jaxpool.explain(spec, (3,), "float32"))
"""


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    level = {name: row for row, names in enumerate(LAYERS) for name in names}
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in imports(path):
            if name.split(".")[0] == "jaxpool":
                other = [*name.split("."), "__init__"][1]
                assert other == own or level[other] < level[own], f"{path} imports {name}"
            assert not name.startswith("jax._src")
            unstable = name.startswith(("jax.extend", "jax.interpreters", "jax.experimental"))
            assert not unstable or own == "_primitives" or path.name == "tpu.py"
            assert own in ("nnx", "linen", "demo") or not name.startswith("flax")


def test_import_starts_no_backend_and_loads_no_extra():
    code = "import sys, jaxpool; spec = jaxpool.PoolSpec('max', (2,))"
    code += "; print(spec.output_shape((4, 1)), *sys.modules)"
    printed = python(code, JAX_PLATFORMS="no_such_backend").stdout
    assert printed.startswith("(3, 1)")
    assert not {"flax", "optax", "onnx", "torch", "sklearn"} & set(printed.split())


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "was not built"), (b"junk", "could not be loaded")]
)
def test_missing_or_broken_library_falls_back(tmp_path, content, reason):
    if content:
        (tmp_path / "libjaxpool_baseline.so").write_bytes(content)
    done = python(GRADIENT, JAXPOOL_NATIVE_DIR=str(tmp_path))
    assert done.stdout.startswith("[0. 2. 0.]")
    assert f"xla: the native library {reason}" in done.stdout
    assert done.stderr.count("RuntimeWarning") == done.stderr.count("--no-cache-dir") == 1


def test_a_jax_that_breaks_the_primitives_gets_the_reference_and_one_warning():
    done = python(
        "import jax.interpreters.batching as b; del b.fancy_primitive_batchers" + GRADIENT
    )
    assert done.stdout.startswith("[0. 2. 0.]")
    assert "reference: jaxpool's primitives do not work" in done.stdout
    assert done.stderr.count("RuntimeWarning") == 1


@pytest.mark.parametrize(
    ("removal", "implementation"),
    [
        ("from jax.extend.core import primitives as p; del p.custom_jvp_call_p", None),
        ("from jax.extend.core import primitives as p; del p.select_and_scatter_p", "xla:tpu"),
        ("from jaxlib.mlir.dialects import sdy; sdy.ShardingGroupOp = lambda: None", None),
    ],
    ids=["custom_jvp_call_p", "select_and_scatter_p", "ShardingGroupOp"],
)
def test_a_jax_that_changes_another_unstable_name_gives_the_same_gradient(removal, implementation):
    code = f"""
import jax, jaxpool, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
{removal}
mesh = jax.make_mesh((2,), ("b",), (jax.sharding.AxisType.Auto,))
x = jax.device_put(np.float32([[1, 5], [4, 2]])[..., None], jax.NamedSharding(mesh, jax.P("b")))
def loss(x):
    pool = lambda side: jaxpool.max_pool(x, (side,), side, implementation={implementation!r})
    stds = jaxpool.global_pool(x, "std") + jaxpool.sequence_pool(x)
    return stds.sum() + pool(2).sum() + pool(1).sum()
print(jax.jit(jax.grad(loss))(x).ravel().tolist())
"""
    assert python(code).stdout.strip() == "[1.0, 3.0, 3.0, 1.0]"


@pytest.mark.parametrize("module", ["jaxpool.nnx", "jaxpool.linen", "jaxpool.demo"])
def test_a_failed_import_shows_its_real_cause(module, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.split(".")[0] == "flax"] + [module]:
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "flax.py").write_text("from jax import no_such_name")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="no_such_name") as raised:
        importlib.import_module(module)
    assert f"beside jax {jax.__version__}" in raised.value.__notes__[0]
    monkeypatch.setitem(sys.modules, "flax", None)
    with pytest.raises(ImportError, match=r"flax is not installed.*pip install"):
        importlib.import_module(module)


def test_the_accelerators_extra_lets_jax_choose_its_plugin():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = project["optional-dependencies"]["accelerators"]
    (extra,) = (name[4:-1] for name in wanted if name.startswith("jax["))
    tied = [line for line in importlib.metadata.requires("jax") if f'extra == "{extra}"' in line]
    assert any("plugin" in line and f"<={jax.__version__}" in line for line in tied)


@pytest.mark.extended
def test_demo_learns_as_flax_does(capsys):
    with lenient_promotion():
        demo.main(["--epochs", "2"])
    ours, theirs = (
        float(line.split()[1].rstrip("%")) for line in capsys.readouterr().out.splitlines()[-2:]
    )
    assert ours > 85
    assert abs(ours - theirs) < 1
