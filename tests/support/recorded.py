"""Outputs recorded from other frameworks."""

import json
from pathlib import Path


def cases(framework):
    return json.loads((Path(__file__).parents[1] / "cases" / f"{framework}.json").read_text())
