"""The build's cache: an object is compiled again exactly when something it came from changes."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "hatch_build.py"
# A compiler that prints its version, or writes an object and counts it.
COMPILER = """
import pathlib, sys
folder = pathlib.Path(__file__).parent
if "-o" in sys.argv:
    pathlib.Path(sys.argv[-1]).touch()
    with open(folder / "count", "a") as count:
        count.write("|")
else:
    print((folder / "version").read_text())
"""
FILES = {
    "compiler.py": COMPILER,
    "version": "1",
    "main.cc": '#include "near.h"\n',
    "near.h": '#include "far.h"\n',
    "far.h": "",
    "unused.h": "",
}


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Builds main.cc, and returns how often the compiler has run so far."""
    pytest.importorskip("hatchling")
    if not SCRIPT.exists():
        pytest.skip("not in a checkout")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("CXX", f"'{sys.executable}' -S '{tmp_path}/compiler.py'")
    compiler = runpy.run_path(str(SCRIPT))["Compiler"]

    def build(*flags):
        assert compiler(flags, tmp_path / "cache").compile(tmp_path / "main.cc").exists()
        return len((tmp_path / "count").read_text())

    return build


@pytest.mark.parametrize(
    ("changed", "expected"), [("main.cc", 2), ("far.h", 2), ("version", 2), ("unused.h", 1)]
)
def test_a_changed_file(compilations, tmp_path, changed, expected):
    assert compilations() == 1
    (tmp_path / changed).write_text(FILES[changed] + "\n")
    assert compilations() == expected


def test_other_flags_get_an_object_of_their_own(compilations):
    assert [compilations(), compilations("-g"), compilations()] == [1, 2, 2]
