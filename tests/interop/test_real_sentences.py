"""Token vectors of real sentences from all-MiniLM-L6-v2, pooled in every form."""

import os

import numpy as np
import pytest
from support.conformance import assert_close

import jaxpool
from jaxpool.interop import from_sentence_transformers

pytestmark = pytest.mark.skipif(
    os.environ.get("JAXPOOL_DOWNLOAD_MODELS", "0") in ("", "0"),
    reason="set JAXPOOL_DOWNLOAD_MODELS=1 and install the `notebooks` extra",
)
MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["Rain.", "The ferry was late again this morning.", "Who left the garden gate open?"]
EXPECTED = {
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
    "sqrt": lambda rows: rows.sum(0) / np.sqrt(len(rows)),
}


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_and_packed_match_numpy(side):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on
    rows = [np.trim_zeros(tokenizer.encode(text).ids) for text in SENTENCES]  # 0 is padding
    spare = [max(map(len, rows)) - len(row) for row in rows]
    ids = np.array(
        [
            np.pad(row, (n, 0) if side == "left" else (0, n))
            for row, n in zip(rows, spare, strict=True)
        ]
    )
    mask = np.int64(ids != 0)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    tokens = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")).run(
        None, feeds
    )[0]
    assert mask[0, 0 if side == "left" else -1] == 0
    real = [np.float64(rows[kept == 1]) for rows, kept in zip(tokens, mask, strict=True)]
    offsets = [0, *mask.sum(1).cumsum()]
    for mode, pool in EXPECTED.items():
        expected = [pool(rows) for rows in real]
        assert_close(jaxpool.sequence_pool(tokens, mode, mask=mask), expected)
        assert_close(jaxpool.ragged_pool(tokens[mask == 1], offsets, mode), expected)
    config = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "1_Pooling/config.json")
    assert_close(from_sentence_transformers(config)(tokens, mask), [rows.mean(0) for rows in real])
