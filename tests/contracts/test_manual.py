"""The manual's code runs, its links hold, and it names all that is public."""

import re
from pathlib import Path

import pytest
from support.versions import lenient_promotion

import jaxpool

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
TOOLS = ROOT / "docs/tools.md"


def run(text):
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_hold(page):
    text = page.read_text()
    if page != TOOLS:
        run(text)
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", text):
        assert (page.parent / target).exists()
        assert (
            not heading
            or f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
        )


@pytest.mark.parametrize(
    "section", TOOLS.read_text().split("\n## ")[1:], ids=lambda text: text.split()[0].lower()
)
def test_each_tools_example(section, request, require_peer):
    name = section.split()[0].lower()
    request.getfixturevalue(name) if name in ("keras", "timm") else require_peer(name)
    with lenient_promotion():
        run(TOOLS.read_text().split("\n## ")[0] + section)


def test_every_public_name_is_in_the_manual_and_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    quoted = set(re.findall(r"`(?:jaxpool\.)?(\w+)`", manual))
    for module in (jaxpool, jaxpool.nnx):
        for name in module.__all__:
            assert name in quoted
            assert getattr(module, name).__doc__
