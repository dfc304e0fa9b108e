"""The C++ refuses calls that do not add up, whoever makes them."""

import jax
import numpy as np
import pytest
from support.conformance import assert_same

from jaxpool._kernels.native import library

pytestmark = pytest.mark.usefixtures("native")

WIDTH = {
    "size": 4,
    "out": 2,
    "window": 2,
    "stride": 2,
    "dilation": 1,
    "low": 0,
    "stop": 4,
    "count_begin": 0,
    "count_end": 4,
    "shift": 0,
    "field": 255,
    "adaptive": False,
    "binomial": False,
    "boundary": "none",
}
UNIT = WIDTH | {"size": 1, "out": 1, "window": 1, "stride": 1, "stop": 1, "field": 0}
WINDOWS = {
    "step": "extreme",
    "mode": "max",
    "batch": 1,
    "channels": 1,
    "divisor": 0.0,
    "depth": UNIT,
    "height": UNIT,
    "width": WIDTH,
    "footprint": "",
}
ROWS = {"step": "total", "mode": "last", "batch": 1, "rows": 4, "groups": 2, "features": 1}
X, IDS = np.arange(4, dtype=np.float32), np.int32([0, 0, 1, 1])
KEYS = 2 * IDS + 1
PAIR = (2, "float32")


def encoded(attributes):
    """Python's numbers become 64 bits wide, and None leaves an attribute out."""
    types = {dict: encoded, bool: np.bool_, int: np.int64, float: np.float64}
    return {
        name: types[type(value)](value) if type(value) in types else value
        for name, value in attributes.items()
        if value is not None
    }


def call(handler, operands, results, attributes):
    kernels = library.load()
    shapes = [jax.ShapeDtypeStruct((size,), dtype) for size, dtype in results]
    run = jax.ffi.ffi_call(kernels.target(handler), shapes)
    return np.asarray(run(*operands, **encoded({"digest": kernels.digest} | attributes))[0])


def windows(handler="windows", operands=(X,), results=(PAIR,), **changes):
    return call(handler, operands, results, WINDOWS | changes)


def winners(winner=(2, "uint8"), **changes):
    changes = {"step": "extreme_and_winner"} | changes
    return windows("windows_winners", results=(PAIR, winner), **changes)


def segments(handler="segments", operands=(X, IDS), results=(PAIR,), **changes):
    return call(
        handler, operands, results, ROWS | {"by_offsets": False, "zeroes_empty": True} | changes
    )


def placement(operands=(X, IDS), results=(PAIR,), **changes):
    return call("placement", operands, results, ROWS | changes)


def moments(weights=(0, 1, 0, 1), elements=(), slopes=(), **changes):
    own = {
        "step": None,
        "mode": None,
        "moment": "mean",
        "gradient": "none",
        "ddof": 0.0,
        "eps": 0.0,
    }
    own |= {"power": 0, "by_weights": False}
    operands = X, np.float32(weights), np.float32(elements), np.uint8(slopes)
    return windows("moments", **{"operands": operands} | own | changes)


def quantiles(keys=KEYS, results=((4, "int32"),), **changes):
    own = {"step": None, "mode": None, "winners": False, "quantile": 5 * 10**15}
    return windows("quantiles", (keys,), results, **own | changes)[:2]


@pytest.mark.parametrize("run", [windows, winners, segments, placement, moments, quantiles])
def test_the_calls_that_the_others_spoil_are_good(run):
    assert_same(run(), [1, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 400, "stop": 400}, "shapes do not match"),
        ({"out": 3}, "shapes do not match"),
        ({"stop": 5}, "past the input"),
        ({"stride": 0}, "out of range: stride"),
        ({"dilation": 2**62}, "out of range: dilation"),
        ({"window": 300}, "cannot hold"),
        ({"adaptive": True}, "adaptive"),
        ({"boundary": "wrap", "count_end": 2**20}, "too wide"),
        ({"boundary": "mirror"}, "unknown boundary"),
        ({"binomial": True, "window": 200}, "filter is too long"),
        ({"low": None}, "missing: low"),
        ({"low": 0.5}, "wrong type: low"),
        ({"high": 0}, "unknown attribute"),
    ],
)
def test_an_axis(change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        windows(width=WIDTH | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"footprint": "1"}, "does not match the window"),
        ({"footprint": "10", "step": "total", "mode": "mean"}, "takes no mean"),
    ],
)
def test_footprints(change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        windows(**change)


INTEGER_GRADIENT = {"step": "spread", "mode": "sum", "operands": [np.int8([1, 2])]}
SHORT_WINNERS = {"step": "route", "operands": [X[:2], np.uint8([0])], "results": [(4, "float32")]}
SEGMENT_WINNERS = {"handler": "segments_winners", "step": "extreme_and_winner", "mode": "max"}


@pytest.mark.parametrize(
    ("run", "change", "message"),
    [
        (windows, {"digest": "0123"}, "another version"),
        (moments, {"weights": [1, 1]}, "weights have the wrong shape"),
        (moments, {"results": [(2, "float16")]}, "are of float32"),
        (moments, {"results": [(48, "uint8")], "gradient": "slopes"}, "has no slopes"),
        (moments, {"results": [(40, "uint8")], "gradient": "slopes", "moment": "var"}, "result"),
        (moments, {"gradient": "parts", "moment": "var"}, "unknown gradient"),
        (moments, {"weights": [], "by_weights": True}, "no weights"),
        (moments, {"power": 8}, "power is out of range"),
        (moments, {"elements": X}, "gradient's operands"),
        (moments, {"moment": "skew"}, "unknown moment"),
        (quantiles, {"quantile": -1}, "quantile is out of range"),
        (quantiles, {"keys": X}, "must be int32"),
        (quantiles, {"keys": IDS[:3]}, "do not match the input"),
        (quantiles, {"winners": True}, "do not match the result"),
        (quantiles, {"width": WIDTH | {"dilation": 2**30}}, "too large"),
        (quantiles, {"width": WIDTH | {"boundary": "wrap"}}, "no bins or boundary"),
        (windows, {"digest": None}, "another version"),
        (windows, {"depth": None}, "missing: depth"),
        (windows, {"depth": 1}, "wrong type: depth"),
        (windows, {"boundary": "wrap"}, "unknown attribute"),
        (windows, {"batch": -1, "channels": -1}, "shapes do not match"),
        (windows, {"batch": 2**62 + 1}, "shapes do not match"),
        (windows, {"step": "pick"}, "unknown step: pick"),
        (windows, {"mode": "median"}, "unknown mode: median"),
        (windows, {"mode": "sum"}, "does not fit the mode"),
        (windows, {"step": "route"}, "does not fit the operands"),
        (windows, {"step": "total", "mode": "first"}, "unsupported mode"),
        (windows, {"divisor": -1.0}, "divisor"),
        (windows, {"results": [(2, "uint8")]}, "wrong type"),
        (windows, {"operands": [IDS], "results": [(2, "int32")]}, "unsupported element type"),
        (windows, {**INTEGER_GRADIENT, "results": [(4, "int32")]}, "no gradient"),
        (windows, {"handler": "windows_route", **SHORT_WINNERS}, "do not match the winners"),
        (winners, {"winner": (1, "uint8")}, "do not match the winners"),
        (winners, {"winner": (2, "complex64")}, "unsupported winner type"),
        (winners, {"width": WIDTH | {"field": 511}}, "cannot hold"),
        (winners, {"step": "route"}, "does not fit the operands"),
        (segments, {"operands": [X, IDS[:3]]}, "wrong shape"),
        (segments, {"by_offsets": True}, "wrong shape"),
        (segments, {"results": [(6, "float32")]}, "shapes do not match"),
        (segments, {"results": [(2, "float16")]}, "wrong type"),
        (segments, {"rows": 2**31}, "more rows"),
        (segments, {"operands": [np.int8(X), IDS], "results": [(2, "int8")]}, "unsupported"),
        (placement, {"operands": [X, IDS[:3]]}, "one index per value"),
        (placement, {"mode": "sum"}, "unsupported mode"),
    ],
)
def test_a_call(run, change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        run(**change)


@pytest.mark.parametrize(
    ("run", "change", "message"),
    [
        (windows, {"operands": [X, X]}, "number of arguments"),
        (windows, {"handler": "windows_winners"}, "number of results"),
        (segments, {"operands": [X, np.int8(IDS)]}, "dtype"),
        (segments, {**SEGMENT_WINNERS, "results": [PAIR, (2, "uint8")]}, "dtype"),
        (placement, {"operands": [X, np.int8(IDS)]}, "dtype"),
    ],
)
def test_a_call_must_fit_its_handlers_signature(run, change, message):
    with pytest.raises(Exception, match=message):
        run(**change)


def whole_axis(weights=(1, 0, 3, 4), own_sets=(0,), results=((2, "float32"),), **changes):
    own = {"examples": 1, "rows": 4, "features": 1, "sets": 1, "weighs_each_feature": False}
    operands = X, np.float32(weights), np.int32(own_sets)
    return call("whole_axis", operands, results, own | {"statistic": "exponentials"} | changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 5}, "do not match the input"),
        ({"features": 0}, "out of range"),
        ({"weights": (1, 2)}, "weights have the wrong shape"),
        ({"own_sets": (0, 0)}, "one set of weights per example"),
        ({"own_sets": (1,)}, "a set is out of range"),
        ({"statistic": "mode"}, "unknown statistic"),
        ({"results": ((3, "float32"),)}, "do not match the result"),
        ({"results": ((2, "int32"),)}, "of float32"),
    ],
)
def test_a_whole_axis(change, message):
    assert whole_axis()[0] == X[[0, 2, 3]].max()
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        whole_axis(**change)
