"""Outputs recorded from other frameworks."""

import json
from pathlib import Path


def cases(framework):
    return json.loads((Path(__file__).parent / "cases" / f"{framework}.json").read_text())
