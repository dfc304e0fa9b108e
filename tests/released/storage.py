"""Fixtures as JSON, one entry a line."""

import json
from pathlib import Path

import jax
import numpy as np

FOLDER = Path(__file__).parent


def as_json(value):
    """Tuples become lists, and an array its dtype, shape and values."""
    if isinstance(value, (jax.Array, np.ndarray, np.generic)):
        flat = np.asarray(value).ravel()
        if jax.numpy.issubdtype(flat.dtype, np.floating):
            # Text holds NaN and infinity too, and the shortest digits that give the same float32.
            flat = flat.astype(np.float32)
        return {
            "dtype": str(value.dtype),
            "shape": list(value.shape),
            "values": " ".join(map(str, flat + np.int8(0))),
        }
    if isinstance(value, (tuple, list)):
        return [as_json(entry) for entry in value]
    if isinstance(value, dict):
        return {key: as_json(entry) for key, entry in value.items()}
    return value


def as_array(stored):
    values = np.array(stored["values"].split(), np.float64)
    return values.astype(jax.numpy.dtype(stored["dtype"])).reshape(stored["shape"])


def save(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(as_json(entries[key]))}" for key in entries)
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())
