"""The notebooks' first code cell, which installs jaxpool. pip is a mock."""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
COLAB = {"jax": "0.7.2", "jaxlib": "0.7.2", "flax": "0.11.2", "numpy": "2.1.3"}
PINS = ["jax==0.7.2", "jaxlib==0.7.2", "flax==0.11.2", "numpy==2.1.3"]
# As a wheel's metadata lists them.
REQUIRES = [
    "jax>=0.7.2",
    "torch; extra == 'bench'",
    "flax>=0.11.2; extra == 'notebooks'",
    "onnxruntime>=1.22; extra == 'notebooks'",
]
COMPLETE = COLAB | {"jaxpool": "0.1.0", "onnxruntime": "1.22.0"}
WHEEL = "jaxpool-0.1.0-py3-none-any.whl"


def setup_cell(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    return next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def run_cell(source="", *, found=None, installed=COLAB, status=0):
    """What the cell asks pip to install, or None if it does not run pip."""

    def version(name):
        if name not in installed:
            raise importlib.metadata.PackageNotFoundError(name)
        return installed[name]

    done = subprocess.CompletedProcess([], status, "The conflict\n", "ResolutionImpossible")
    with (
        mock.patch.object(subprocess, "run", return_value=done) as pip,
        mock.patch.object(importlib.util, "find_spec", return_value=found),
        mock.patch.object(importlib.metadata, "version", version),
        mock.patch.object(importlib.metadata, "requires", return_value=REQUIRES),
    ):
        exec(setup_cell(NOTEBOOKS[0]).replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    if not pip.called:
        return None
    pip.assert_called_once()
    (command,) = pip.call_args.args
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    return command[4:]


def requirements(path):
    return [f"jaxpool[notebooks] @ {path.as_uri()}", *PINS]


def make_checkout(folder):
    (folder / "jaxpool").mkdir(parents=True)
    (folder / "jaxpool/__init__.py").touch()
    (folder / "pyproject.toml").touch()
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The notebook's folder, with a space in its path."""
    folder = tmp_path.resolve() / "My Drive" / "notebooks"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


def test_every_notebook_has_the_same_cell():
    assert len({setup_cell(notebook) for notebook in NOTEBOOKS}) == 1


def imported_from(folder):
    return ModuleSpec("jaxpool", None, origin=str(folder / "jaxpool/__init__.py"))


def test_an_installed_jaxpool_stays_and_gets_what_the_notebooks_need(here):
    (here / WHEEL).touch()
    found = imported_from(here / "site-packages")
    assert run_cell(found=found, installed=COMPLETE) is None
    wanted = run_cell(found=found, installed=COLAB | {"jaxpool": "0.1.0"})
    assert wanted == ["flax>=0.11.2", "onnxruntime>=1.22", *PINS]


def test_inside_a_clone_its_source_folder_gets_the_kernels_and_the_requirements(here):
    found, in_place = imported_from(make_checkout(here)), ["--editable", f"{here}[notebooks]"]
    assert run_cell(found=found) == [*in_place, *PINS]
    # The folder hides an installed copy, and that copy's kernels.
    assert run_cell(found=found, installed=COMPLETE) == [*in_place, *PINS]
    (here / "jaxpool/libjaxpool_baseline.so").touch()
    assert run_cell(found=found) == [*in_place, *PINS]
    assert run_cell(found=found, installed=COMPLETE) is None


def test_inside_a_clone_that_python_does_not_search_it_is_installed(here):
    make_checkout(here)
    assert run_cell() == requirements(here)


@pytest.mark.parametrize(
    "url", ["git+https://example.org/jaxpool.git@main", f"https://example.org/{WHEEL}"]
)
def test_a_url_comes_before_a_checkout(here, url):
    make_checkout(here.parent)
    assert run_cell(url) == [f"jaxpool[notebooks] @ {url}", *PINS]


def test_the_checkout_comes_before_a_wheel(here):
    (here / WHEEL).touch()
    checkout = make_checkout(here.parent)
    assert run_cell() == requirements(checkout)


def test_a_clone_beside_the_notebook_is_installed_although_python_finds_its_folder(here):
    checkout = make_checkout(here / "jaxpool")
    assert run_cell(found=ModuleSpec("jaxpool", None, is_package=True)) == requirements(checkout)


def test_an_uploaded_wheel_is_found_inside_another_project(here):
    (here.parent / "pyproject.toml").touch()
    (here / WHEEL).touch()
    assert run_cell() == requirements(here / WHEEL)


def test_of_several_wheels_the_source_names_one(here):
    (here / WHEEL).touch()
    (here / WHEEL.replace("0.1.0", "0.2.0")).touch()
    with pytest.raises(RuntimeError, match=r"Set SOURCE to one of .*0\.1\.0.*0\.2\.0"):
        run_cell()
    assert run_cell(WHEEL) == requirements(here / WHEEL)


def test_only_what_is_installed_is_pinned(here):
    (here / WHEEL).touch()
    assert run_cell(installed={"numpy": "2.3.0"})[1:] == ["numpy==2.3.0"]


def test_with_no_source_the_error_says_what_to_do():
    with pytest.raises(RuntimeError, match="Set SOURCE to its URL, or upload its wheel"):
        run_cell()


def test_a_source_that_does_not_exist_is_named():
    with pytest.raises(RuntimeError, match=r"SOURCE is 'missing\.whl'"):
        run_cell("missing.whl")


def test_a_failure_shows_what_pip_said(here):
    (here / WHEEL).touch()
    with pytest.raises(RuntimeError, match="The conflict\nResolutionImpossible"):
        run_cell(status=1)
