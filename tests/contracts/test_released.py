"""Today's code against the fixtures that each release wrote."""

import pickle
import pkgutil

import numpy as np
import pytest
from released import layers, program, specs
from released.signatures import signature
from released.storage import as_array, as_json, load

import jaxpool

RELEASES = ["version_1", "version_2", "version_3"]
SIGNATURES = load("version_3/signatures")


def each_record(kind):
    records = [(at, *pair) for at in RELEASES for pair in load(f"{at}/{kind}").items()]
    cases = [pytest.param(name, record, id=f"{at} {name}") for at, name, record in records]
    return pytest.mark.parametrize(("name", "recorded"), cases)


def assert_matches(found, recorded, where="result"):
    """Floats agree to float32's rounding of a short sum, and all else exactly."""
    found = as_json(found)
    assert type(found) is type(recorded), where
    if isinstance(recorded, dict) and "values" in recorded:
        assert (found["dtype"], found["shape"]) == (recorded["dtype"], recorded["shape"]), where
        tolerance = 2e-6 if recorded["dtype"] == "float32" else 0
        found, recorded = (as_array(x).astype(np.float64) for x in (found, recorded))
        np.testing.assert_allclose(found, recorded, tolerance, tolerance, err_msg=where)
    elif isinstance(recorded, dict):
        assert found.keys() == recorded.keys(), where
        for key in recorded:
            assert_matches(found[key], recorded[key], f"{where}[{key!r}]")
    elif isinstance(recorded, list):
        assert_matches(dict(enumerate(found)), dict(enumerate(recorded)), where)
    else:
        assert found == recorded, where


# With a mask of two axes, this gave wrong results. CHANGELOG.md has the upgrade step.
CORRECTED_DEFAULTS = {"axis=-2": "axis=None"}


def _accepts(found, recorded):
    """Whether a parameter takes every argument that the recorded one did, to the same effect."""
    is_now_optional = "=" not in recorded and found.partition("=")[0] == recorded
    is_same_number = found == recorded.removesuffix(".0")
    return (
        found in (recorded, CORRECTED_DEFAULTS.get(recorded)) or is_now_optional or is_same_number
    )


@pytest.mark.parametrize("path", [path for path in SIGNATURES if path != "jaxpool.explain"])
def test_parameters_keep_their_position_and_default(path):
    found, recorded = signature(pkgutil.resolve_name(path)), SIGNATURES[path]
    count = len(recorded["positional"])
    for own, parameter in zip(found["positional"][:count], recorded["positional"], strict=True):
        assert _accepts(own, parameter)
    by_name = found["positional"][count:] + found["keyword"]
    assert all(any(_accepts(own, old) for own in by_name) for old in recorded["keyword"])
    assert all("=" in added for added in set(by_name) - set(recorded["keyword"]))


def test_explain_takes_its_released_arguments():
    spec = jaxpool.PoolSpec("mean", (2, 2))
    given = {"platform": "gpu", "mask": True, "weights": True}
    by_name = jaxpool.explain(spec=spec, input_shape=(1, 4, 4, 3), dtype="float16", **given)
    assert by_name == jaxpool.explain(spec, np.array([1, 4, 4, 3]), "float16", **given)
    assert by_name.endswith("float16[1, 4, 4, 3] -> float16[1, 3, 3, 3]")


def test_star_imports_give_every_released_name():
    for module in (jaxpool, jaxpool.interop, jaxpool.nnx, jaxpool.linen):
        prefix = f"{module.__name__}."
        paths = (path.removeprefix(prefix) for path in SIGNATURES if path.startswith(prefix))
        released = {path.split(".")[0] for path in paths} - {"nnx", "linen"}
        assert released
        assert released <= set(module.__all__)


@each_record("specs")
def test_stored_and_pickled_specs_load_and_pool_as_they_did(name, recorded):
    built, x = specs.build(name), specs.SPECS[name][-1]
    assert "jaxpool._window.spec" in recorded["pickle"]
    for spec in (
        jaxpool.PoolSpec.from_dict(recorded["dict"]),
        pickle.loads(recorded["pickle"].encode()),
    ):
        assert (spec, hash(spec)) == (built, hash(built))
        assert_matches(spec(x), recorded["result"])
        if "masked" in recorded:
            assert_matches(spec(x, mask=specs.mask(name)), recorded["masked"])
        assert jaxpool.PoolSpec.from_dict(spec.to_dict()) == spec
        assert spec.to_dict()["version"] == 4


@each_record("layers")
def test_layers_keep_their_variables_and_load_checkpoints(name, recorded):
    api, name = name.split(" ", 1)
    layer = layers.build(api, name)
    assert_matches(layers.initial_variables(name, layer), recorded["initial"], "variables")
    trained = {path: as_array(stored) for path, stored in recorded["trained"].items()}
    assert_matches(layers.run(name, layer, trained), recorded["result"])


@pytest.mark.parametrize("part", program.PARTS)
def test_the_program_gives_its_recorded_results(part):
    found = {f"{part} {name}": value for name, value in program.PARTS[part]()}
    for release in RELEASES:
        results = load(f"{release}/program")
        # The first two releases gave 0 for the logsumexp of an empty sequence.
        logsumexp = results["sequences padded"][7]
        logsumexp["values"] = logsumexp["values"].replace("0.0 0.0", "-inf -inf")
        assert_matches(found, {key: results[key] for key in results if key.split()[0] == part})
