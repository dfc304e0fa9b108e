"""The manual's code runs, its links hold, and it names all that is public."""

import re
from pathlib import Path

import pytest

import jaxpool

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_hold(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", text):
        assert (page.parent / target).exists()
        assert (
            not heading
            or f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
        )


def test_every_public_name_is_in_the_api_page_and_documented():
    page = (ROOT / "docs/api.md").read_text()
    quoted = set(re.findall(r"`(?:jaxpool\.)?(\w+)`", page))
    for module in (jaxpool, jaxpool.nnx):
        for name in module.__all__:
            assert name in quoted
            assert getattr(module, name).__doc__
