"""The manual's code runs, its links hold, and it names all that is public."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.conformance import assert_close
from support.versions import lenient_promotion

import jaxpool

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
TOOLS = ROOT / "docs/tools.md"


def run(text):
    names = {"__name__": "manual"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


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


def test_the_keras_recipe_trains_saves_loads_and_clones(keras, tmp_path):
    opening, *sections = TOOLS.read_text().split("\n## ")
    with lenient_promotion():
        recipe = run(opening + next(text for text in sections if text.startswith("Keras")))
        x, layers = recipe["x"], keras.layers

        def around(pool):
            return keras.Sequential([keras.Input((7, 7, 3)), layers.Conv2D(2, 1), pool])

        model = around(recipe["Pool"](recipe["spec"]))
        assert model.output_shape == (None, 3, 3, 2)
        model.compile("sgd", "mse")
        model.fit(x, np.ones((2, 3, 3, 2), np.float32), verbose=0)
        model.save(tmp_path / "model.keras")
        clone, peer = keras.models.clone_model(model), around(layers.AveragePooling2D(3, 3, "same"))
        for untrained in (clone, peer):
            untrained.set_weights(model.get_weights())
        for copy in (model, clone, keras.saving.load_model(tmp_path / "model.keras")):
            assert_close(copy(x), peer(x))

        # A listing names a spec in either wrapper, though it cannot read one.
        wrapped = layers.Lambda(recipe["spec"], output_shape=(3, 3, 2))
        for pooling in (model, around(wrapped)):
            with pytest.raises(ValueError, match="In layer"):
                jaxpool.interop.pooling_layers(pooling, "keras")


def test_every_public_name_is_in_the_manual_and_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    quoted = set(re.findall(r"`(?:jaxpool\.)?(\w+)`", manual))
    for module in (jaxpool, jaxpool.nnx):
        for name in module.__all__:
            assert name in quoted
            assert getattr(module, name).__doc__
