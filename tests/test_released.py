"""Today's code against the fixtures that release 0c471bb wrote."""

import pickle
import pkgutil

import numpy as np
import pytest
from released import layers, program, specs
from released.signatures import signature
from released.storage import as_array, as_json, load

import jaxpool

SIGNATURES, SPECS, LAYERS, RESULTS = map(load, ["signatures", "specs", "layers", "program"])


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


# A model brings its own opset. A bare node is read as before, with a warning where it matters.
CORRECTED_DEFAULTS = {"opset=22": "opset=None"}


@pytest.mark.parametrize("path", SIGNATURES)
def test_parameters_keep_their_kind_position_and_default(path):
    found, recorded = signature(pkgutil.resolve_name(path)), SIGNATURES[path]
    corrected = [
        CORRECTED_DEFAULTS.get(parameter, parameter) for parameter in recorded["positional"]
    ]
    # An added `*others` changes no call that worked.
    assert [name for name in found["positional"] if "variadic pos" not in name] == corrected
    assert set(recorded["keyword"]) <= set(found["keyword"])
    assert all("=" in added for added in set(found["keyword"]) - set(recorded["keyword"]))


def test_star_imports_give_every_released_name():
    for module in (jaxpool, jaxpool.interop, jaxpool.nnx, jaxpool.linen):
        prefix = f"{module.__name__}."
        paths = (path.removeprefix(prefix) for path in SIGNATURES if path.startswith(prefix))
        released = {path.split(".")[0] for path in paths} - {"nnx", "linen"}
        assert released
        assert released <= set(module.__all__)


@pytest.mark.parametrize("name", SPECS)
def test_stored_and_pickled_specs_load_and_pool_as_they_did(name):
    recorded, built = SPECS[name], specs.build(name)
    assert "jaxpool._window.spec" in recorded["pickle"]
    for spec in (
        jaxpool.PoolSpec.from_dict(recorded["dict"]),
        pickle.loads(recorded["pickle"].encode()),
    ):
        assert (spec, hash(spec)) == (built, hash(built))
        assert_matches(spec(specs.SPECS[name][-1]), recorded["result"])
    assert (repr(built), built.describe()) == (recorded["repr"], recorded["description"])
    stored = built.to_dict()
    assert all(stored[key] == value for key, value in recorded["dict"].items() if key != "version")


@pytest.mark.parametrize("case", LAYERS)
def test_layers_keep_their_variables_and_load_checkpoints_and_pickles(case):
    (api, name), recorded = case.split(" ", 1), LAYERS[case]
    layer = layers.build(api, name)
    assert_matches(layers.initial_variables(name, layer), recorded["initial"], "variables")
    trained = {path: as_array(stored) for path, stored in recorded["trained"].items()}
    assert_matches(layers.run(name, layer, trained), recorded["result"])

    # Unpickling skips the constructor, so the layer has only the attributes that it had then.
    cls, attributes = pickle.loads(recorded["pickle"].encode())
    assert cls is type(layer)
    for attribute in layers.own_attributes(layer):
        del vars(layer)[attribute]
    vars(layer).update(attributes)
    assert_matches(layers.run(name, layer, trained), recorded["result"])


@pytest.mark.parametrize("part", program.PARTS)
def test_the_program_gives_its_recorded_results(part):
    found = {f"{part} {name}": value for name, value in program.PARTS[part]()}
    assert_matches(found, {key: RESULTS[key] for key in RESULTS if key.split()[0] == part})
