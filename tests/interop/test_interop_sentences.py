"""The sentence-transformers reader, against outputs recorded from that package."""

import importlib
import json
import types

import jax
import numpy as np
import pytest
from support.conformance import assert_close, assert_same
from support.recorded import cases

from jaxpool import sequence_pool
from jaxpool.interop import from_sentence_transformers, pooling_layers

RECORDED = cases("sentence_transformers")
TOKENS, MASK = np.float32([[[9], [1], [5], [3]]]), [[0, 1, 1, 1]]


@pytest.mark.parametrize("number", range(len(RECORDED["configs"])))
def test_values_and_gradients(number):
    pool = from_sentence_transformers(RECORDED["configs"][number])

    @jax.jit
    def run(tokens, mask, prompt_length):
        output, pull_back = jax.vjp(lambda x: pool(x, mask, prompt_length), tokens)
        return output, *pull_back(output)

    for batch in RECORDED["batches"].values():
        mask, expected = np.array(batch["mask"]), batch["results"][number]
        tokens = np.float32(np.where(mask[..., None], batch["tokens"], np.nan))
        output, gradient = run(tokens, mask, RECORDED["prompt_length"])
        assert_close(output, expected["output"])
        assert_close(gradient, expected["gradient"])


def test_each_sentence_may_have_its_own_prompt():
    pool = from_sentence_transformers({"pooling_mode": "cls", "include_prompt": False})
    assert_same(pool(TOKENS.repeat(3, 0), MASK * 3, [0, 2, 3]), [[1], [3], [0]])
    assert_same(pool(TOKENS[0]), [9])


def test_every_source(tmp_path):
    config = {"embedding_dimension": 1, "pooling_mode": ["max", "cls"]}
    for folder in ("plain/1_Pooling", "listed/2_Pooling"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "config.json").write_text(json.dumps(config), "utf-8-sig")
        (tmp_path / folder).with_name("config.json").write_text('{"hidden_size": 1}')
    modules = [
        {"path": "1_Layers", "type": "sentence_transformers.models.WeightedLayerPooling"},
        {"path": "2_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]
    (tmp_path / "listed/modules.json").write_text(json.dumps(modules))
    for source in (
        json.dumps(config),
        tmp_path / "plain",
        str(tmp_path / "listed"),
        tmp_path / "plain/1_Pooling",
        tmp_path / "plain/1_Pooling/config.json",
        types.SimpleNamespace(get_config_dict=lambda: config),
        {"Pooling_Mode": " MAX + cls", "include_prompt": "True"},
    ):
        assert_same(from_sentence_transformers(source)(TOKENS, MASK), [[5, 1]])
    with pytest.raises(ValueError, match=r"no `pooling_mode`.*1_Pooling/config\.json"):
        from_sentence_transformers(tmp_path / "plain/config.json")
    with pytest.raises(ValueError, match=r"config\.json does not exist"):
        from_sentence_transformers(tmp_path)
    (tmp_path / "listed/modules.json").write_text(json.dumps(modules[:1]))
    with pytest.raises(ValueError, match="lists 0 Pooling modules"):
        from_sentence_transformers(tmp_path / "listed")


def test_a_mean_after_word_weights_is_refused_with_a_call_that_works(tmp_path):
    def save(mode, *kinds):
        modules = [
            {"path": f"{kind}_folder", "type": f"sentence_transformers.models.{kind}"}
            for kind in kinds
        ]
        (tmp_path / "modules.json").write_text(json.dumps(modules))
        config.write_text(json.dumps({"pooling_mode": mode}))

    (config := tmp_path / "Pooling_folder/config.json").parent.mkdir()
    for mode in ("mean", "mean_sqrt_len_tokens", "weightedmean", ["max", "mean"]):
        save(mode, "WordEmbeddings", "WordWeights", "Pooling")
        for source in (tmp_path, config.parent, config, str(config)):
            with pytest.raises(ValueError, match=r"WordWeights.*`sequence_pool\(.*weights="):
                from_sentence_transformers(source)
    tokens = np.float32([[[2], [6]]])
    assert_same(sequence_pool(tokens, mask=[[1, 1]], weights=np.float32([[1, 3]])), [[5]])
    # A max takes the weighted tokens as they come, and has no divisor.
    save("max", "WordEmbeddings", "WordWeights", "Pooling")
    assert_same(from_sentence_transformers(tmp_path)(tokens), [[6]])
    save("mean", "WordEmbeddings", "Pooling")
    assert_same(from_sentence_transformers(tmp_path)(tokens), [[4]])


def test_a_live_model(torch, require_peer, monkeypatch):
    require_peer("sentence_transformers")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    package = importlib.import_module("sentence_transformers")
    parts = importlib.import_module("sentence_transformers.sentence_transformer.modules")

    def model(*modules):
        return package.SentenceTransformer(modules=modules, device="cpu")

    live = model(parts.Dropout(0.0), parts.Pooling(1, ("weightedmean", "max", "cls")))
    features = {"token_embeddings": torch.tensor(TOKENS), "attention_mask": torch.tensor(MASK)}
    expected = live[1](features)["sentence_embedding"].numpy()
    for pool in (
        from_sentence_transformers(live),
        from_sentence_transformers(live[1]),
        pooling_layers(live, "torch")["1"],
    ):
        assert_close(pool(TOKENS, MASK), expected)

    weights = parts.WordWeights(["a"], {"a": 2.0})
    for read in (from_sentence_transformers, lambda model: pooling_layers(model, "torch")["1"]):
        with pytest.raises(ValueError, match=r"WordWeights, in '0'.*`sequence_pool\("):
            read(model(weights, parts.Pooling(1, "mean")))
        assert_same(read(model(weights, parts.Pooling(1, "max")))(TOKENS, MASK), [[5]])

        class Doubled(parts.Pooling):
            def forward(self, features):
                return {key: 2 * value for key, value in super().forward(features).items()}

        with pytest.raises(ValueError, match="Doubled"):
            read(model(parts.Dropout(0.0), Doubled(1)))
    with pytest.raises(ValueError, match="with 0 Pooling modules"):
        from_sentence_transformers(model(weights))
    with pytest.raises(ValueError, match=r"`axes` is 1.*Leave it out"):
        pooling_layers(live, "torch", axes=1)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ({"pooling_mode": "median"}, (), "`pooling_mode` is 'median'.*weightedmean"),
        ({"pooling_mode_max_tokens": "maybe"}, (), "`pooling_mode_max_tokens` is 'maybe'"),
        ({"embedding_dimension": 1, "pooling_mode_cls": True}, (), "`pooling_mode_cls`"),
        ({"pooling_mode": "mean"}, (TOKENS, MASK[0]), r"`attention_mask` has shape \(4,\)"),
        ({"pooling_mode": "mean"}, (TOKENS, [[-1e9, 0, 0, 0]]), "additive mask"),
        ({"pooling_mode": "mean"}, (TOKENS, MASK, -1), "`prompt_length` must be"),
        ({"pooling_mode": "mean"}, (TOKENS, MASK, [1, 2]), "`prompt_length` must be"),
        ({"pooling_mode": "mean"}, (TOKENS.ravel(),), "`token_embeddings` must be"),
    ],
)
def test_errors(config, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_sentence_transformers(config)(*arguments)
