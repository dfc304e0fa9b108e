"""The specs whose stored forms are recorded."""

import numpy as np

import jaxpool as jp
from released.program import BYTES, IMAGE

# The positional arguments, the keyword ones, and the input.
SPECS = {
    "max": (("max", (2, 2), 2), {}, IMAGE),
    "max-channels-first": (("max", (3, 2), 2, "same_lower"), {"axes": (-2, -1)}, BYTES),
    "max-nan-when-empty": (("max", 2, 3, [(2, 0)]), {"axes": 1, "empty": np.nan}, IMAGE),
    "min-dilated": (("min", (2, 2), 2, [1, (0, -1)]), {"dilation": (2, 1)}, IMAGE),
    "min-kept": (("min", (1, 1), 3), {"ceil_mode": "keep", "empty": -np.inf}, IMAGE),
    "mean-per-axis": (("avg", (3, 3), 2, 1), {"count_include_pad": (False, True)}, IMAGE),
    "mean-divisor": (("mean", (2, 2), 2), {"divisor": 3, "ceil_mode": True}, IMAGE),
    "mean-same-dtype": (("average", (2, 2), 2), {"dtype": "same"}, BYTES),
    "mean-whole": (("mean", None), {"dtype": "int16"}, BYTES),
    "sum-volume": (
        ("sum", (3, 3, 2), 2, "SAME"),
        {"implementation": "reference"},
        IMAGE[..., None],
    ),
    "lp": (("lp", (3, 3), 2), {"p": 1.5, "implementation": "xla"}, IMAGE),
    "lp-infinite": (("lp", None), {"p": np.inf, "axes": (1,)}, IMAGE),
    # The first release lacks these.
    "mean-padded": (("mean", (3, 3), 1, "SAME"), {"count_include_pad": True}, IMAGE),
    "max-wrapped": (("max", (3, 3), 2, 1), {"boundary": (None, "wrap")}, IMAGE),
    "min-cross": (("min", (3, 3), 1, "REFLECT"), {"footprint": np.eye(3, dtype=bool)}, IMAGE),
    "std-causal": (("std", 3, 1, "CAUSAL"), {"axes": 1, "ddof": 1, "eps": 0.5}, IMAGE),
    "median": (("median", (2, 2), 1, "CIRCULAR"), {}, IMAGE),
    "prod": (("prod", (2, 2), 2, "SAME"), {}, IMAGE),
    "logsumexp": (("logsumexp", None), {}, IMAGE),
}


def mask(name):
    x = SPECS[name][-1]
    return np.arange(x.size).reshape(x.shape) % 7 != 0


def build(name):
    arguments, options, _ = SPECS[name]
    return jp.PoolSpec(*arguments, **options)
