"""The C++ refuses calls that do not add up, whoever makes them."""

import jax
import numpy as np
import pytest
from support.conformance import assert_same

from jaxpool._kernels.native import library

FIELDS = {
    "size": 4, "out": 2, "window": 2, "stride": 2, "dilation": 1, "low": 0, "stop": 4,
    "count_begin": 0, "count_end": 4, "shift": 0, "field": 255, "adaptive": 0,
}  # fmt: skip
UNIT = [1, 1, 1, 1, 1, 0, 1, 0, 1, 0, 0, 0]
X = np.arange(4, dtype=np.float32)


def call(handler, results, *operands, **attributes):
    shapes = [jax.ShapeDtypeStruct(*result) for result in results]
    return np.asarray(
        jax.ffi.ffi_call(library.load().target(handler), shapes)(*operands, **attributes)[0]
    )


def windows(
    results=(((1, 1, 1, 2, 1), "float32"),),
    view=(1, 1),
    step=2,
    mode=0,
    axes=None,
    **fields,
):
    axes = np.int64(axes or [*UNIT, *UNIT, *(FIELDS | fields).values()])
    return call(
        "windows",
        results,
        X,
        view=np.int64(view),
        step=np.int64(step),
        mode=np.int64(mode),
        axes=axes,
        divisor=np.float64(0),
    )


def test_the_call_that_the_others_spoil_is_good(native):
    assert_same(windows().ravel(), [1, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 400, "stop": 400}, "shapes do not match"),
        ({"out": 3}, "shapes do not match"),
        ({"stop": 5}, "past the input"),
        ({"stride": 0}, "out of range"),
        ({"dilation": 2**62}, "out of range"),
        ({"window": 300}, "cannot hold"),
        ({"adaptive": 1}, "adaptive"),
        ({"axes": UNIT}, "three axes"),
        ({"view": (4,)}, "a batch and channels"),
        ({"view": (-1, -1)}, "shapes do not match"),
        ({"view": (2**62 + 1, 1)}, "shapes do not match"),
        ({"step": 9}, "unknown step"),
        ({"mode": 2}, "does not fit"),
        ({"step": 4}, "number of operands"),
        ({"results": [((1, 1, 1, 2, 1), "uint8")]}, "wrong type"),
        (
            {"step": 3, "results": [((1, 1, 1, 2, 1), "float32"), ((1, 1, 1, 1, 1), "uint8")]},
            "shapes",
        ),
    ],
)
def test_windows(native, change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        windows(**change)


@pytest.mark.parametrize(
    ("handler", "result", "guide", "message"),
    [
        ("segments", (1, 2, 1), np.int32([[0, 0, 1]]), "wrong shape"),
        ("segments", (1, 2, 1), np.int8([[0, 0, 1, 1]]), "int32"),
        ("segments", (1, 2, 3), np.int32([[0, 0, 1, 1]]), "shapes do not match"),
        ("placement", (1, 2, 1), np.zeros((1, 3, 1), np.int32), "one index per value"),
    ],
)
def test_rows(native, handler, result, guide, message):
    more = {"by_offsets": False} if handler == "segments" else {}
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        call(
            handler,
            [(result, "float32")],
            X.reshape(1, 4, 1),
            guide,
            view=np.int64([1, 4, 2, 1]),
            step=np.int64(0),
            mode=np.int64(6),
            **more,
        )
