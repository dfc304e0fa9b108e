"""The C++ for boxes refuses calls that do not add up, and is safe with any samples and winners."""

import numpy as np
import pytest
from support.conformance import assert_same
from test_native_guards import PAIR, X, call

pytestmark = pytest.mark.usefixtures("native")

UNIT = {"depth": 1, "height": 1, "width": 1}
ATTRIBUTES = {
    "step": "total",
    "mode": "mean",
    "batch": 1,
    "images": 1,
    "boxes": 1,
    "channels": 1,
    "position_sensitive": False,
    "bins": UNIT | {"width": 2},
    "slopes": dict.fromkeys(UNIT, 0),
    "level0": UNIT | {"width": 4},
}
SAMPLES = np.float32([[0, 1, 1, 0], [0, 1, 1, 0], [0, 1, 0.5, 0], [2, 1, 0.5, 0]])
COUNTS, MAPS, WHOLE = np.int32([1, 1, 2, 2]), np.int32([0]), (4, "float32")


def boxes(
    handler="boxes",
    data=(X,),
    samples=SAMPLES,
    counts=COUNTS,
    maps=MAPS,
    levels=(),
    results=(PAIR,),
    **changes,
):
    return call(handler, (*data, samples, counts, maps, *levels), results, ATTRIBUTES | changes)


def test_the_call_that_the_others_spoil_is_good():
    assert_same(boxes(), [0.5, 2.5])
    assert_same(boxes(levels=[-X], level1=ATTRIBUTES["level0"], maps=MAPS + 1), [-0.5, -2.5])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"level0": UNIT | {"width": 5}}, "shapes do not match"),
        ({"level0": UNIT | {"width": 0}}, "out of range: width"),
        ({"bins": UNIT}, "shapes do not match"),
        ({"images": 0, "data": [X[:0]]}, "input is empty"),
        ({"channels": 2**40}, "more than an index"),
        ({"levels": [X]}, "missing: level1"),
        ({"levels": [X], "level1": UNIT}, "do not match a level"),
        ({"levels": [np.float16([1])], "level1": UNIT}, "level has the wrong type"),
        ({"levels": [X] * 16}, "too many levels"),
        ({"results": [PAIR, PAIR], "level1": UNIT}, "does not fit the operands"),
        ({"results": [(2, "float16")]}, "wrong type"),
        ({"data": [np.int8(X)], "results": [(2, "int8")]}, "unsupported element type"),
        ({"position_sensitive": True}, "shapes do not match"),
        ({"mode": "sum"}, "unsupported mode"),
        ({"samples": SAMPLES[:3]}, "samples have the wrong shape"),
        ({"samples": np.float16(SAMPLES)}, "samples have the wrong type"),
        ({"counts": COUNTS[:3]}, "counts have the wrong shape"),
        ({"maps": COUNTS}, "one map per box"),
    ],
)
def test_a_call(change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        boxes(**change)


@pytest.mark.parametrize(
    "change",
    [
        {"maps": MAPS + 1},
        {"counts": -COUNTS},
        {"samples": SAMPLES * np.nan},
        {"samples": SAMPLES - 1e30},
    ],
)
def test_samples_that_are_on_no_map_give_zeros(change):
    assert_same(boxes(**change), [0, 0])
    assert_same(boxes(step="extreme", mode="max", **change), [0, 0])
    assert_same(boxes(step="spread", data=[X[2:]], results=[WHOLE], **change), [0] * 4)


def test_winners_that_are_on_no_map_get_nothing():
    data = X[2:], np.int32([2**31 - 1, -(2**31)])
    found = boxes("boxes_route", data, results=[WHOLE], step="route", mode="max")
    assert_same(found, [0] * 4)
