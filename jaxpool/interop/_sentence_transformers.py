"""The `Pooling` module of sentence-transformers."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.compiling import compiled
from jaxpool._core.types import IntArray, Values
from jaxpool._rows.functions import sequence_pool
from jaxpool.interop._fields import Fields, lookup, repeated
from jaxpool.interop._models import Unreadable
from jaxpool.interop._sources import Description, from_json, is_path

# For each of sentence-transformers' modes: the flag that turns it on in older config files, and
# jaxpool's mode for it. If several flags are set, their results are concatenated in this order.
_MODES = {
    "cls": ("pooling_mode_cls_token", "first"),
    "max": ("pooling_mode_max_tokens", "max"),
    "mean": ("pooling_mode_mean_tokens", "mean"),
    "mean_sqrt_len_tokens": ("pooling_mode_mean_sqrt_len_tokens", "sqrt"),
    "weightedmean": ("pooling_mode_weightedmean_tokens", "mean"),
    "lasttoken": ("pooling_mode_lasttoken", "last"),
}
_WIDTHS = ("embedding_dimension", "word_embedding_dimension")


class SentencePool(Protocol):
    def __call__(
        self,
        token_embeddings: Values,
        attention_mask: Values | None = None,
        prompt_length: int | IntArray = 0,
    ) -> Array: ...


class PoolingModule(Protocol):
    def get_config_dict(self) -> dict[str, object]: ...


class LiveModel(Protocol):
    def named_modules(self) -> Iterable[tuple[str, Any]]: ...


@compiled
def _pool_sentences(x: Array, mask: Array, skipped: Array, *, modes: tuple[str, ...]) -> Array:
    # Tokens are numbered from 1, starting at each sentence's first real token. The inner sum is 0
    # until that token, so any padding on the left gets the number 0.
    numbers = jnp.cumsum(jnp.cumsum(mask, -1, jnp.int32) > 0, -1, jnp.int32)
    present = mask & (numbers > jnp.broadcast_to(skipped, mask.shape[:-1])[..., None])
    parts = [
        sequence_pool(
            x,
            _MODES[mode][1],
            mask=present,
            empty=-jnp.inf if mode == "max" else 0,
            weights=numbers.astype(jnp.float32) if mode == "weightedmean" else None,
        )
        for mode in modes
    ]
    return jnp.concatenate(parts, -1)


def _pool_tokens(
    modes: tuple[str, ...],
    include_prompt: bool,
    token_embeddings: Values,
    attention_mask: Values | None = None,
    prompt_length: int | IntArray = 0,
) -> Array:
    x = checks.array("token_embeddings", token_embeddings)
    if x.ndim < 2:
        raise ValueError(f"`token_embeddings` must be [..., tokens, width], got shape {x.shape}.")
    mask = jnp.ones(x.shape[:-1], bool) if attention_mask is None else attention_mask
    mask = checks.array("attention_mask", mask)
    if dtypes.is_inexact(mask.dtype):
        raise TypeError(
            f"`attention_mask` must hold booleans or integers, got {mask.dtype}. If 1 marks the "
            "real tokens, pass `attention_mask != 0`; for an additive mask, `attention_mask == 0`."
        )
    mask = masks.booleans(mask)
    checks.same_shape("attention_mask", mask.shape, "the tokens", x.shape[:-1])
    host = checks.concrete(prompt_length)
    skipped = checks.integer_array("prompt_length", prompt_length)
    is_negative = host is not None and (host < 0).any()
    if is_negative or not checks.broadcasts(skipped.shape, x.shape[:-2]):
        raise ValueError(
            f"`prompt_length` must be a count of tokens, or one for each of the {x.shape[:-2]} "
            f"sentences, got {prompt_length!r}."
        )
    pooled = _pool_sentences(
        x, mask, jnp.zeros_like(skipped) if include_prompt else skipped, modes=modes
    )
    return masks.spoiled_if_additive(pooled, attention_mask, x.shape, [-2], keepdims=False)


def _modules(folder: Path) -> list[tuple[str, str]]:
    """The class and the subfolder of each module that a model's folder lists."""
    listing = folder / "modules.json"
    modules = repeated(from_json(listing, "a list of modules in JSON")) if listing.is_file() else []
    return [
        (str(lookup(module, "type")).rpartition(".")[2], str(lookup(module, "path") or ""))
        for module in modules
    ]


def _divides(modes: Iterable[str]) -> bool:
    return any(_MODES[mode][1] in ("mean", "sqrt") for mode in modes)


def _needs_word_weights(place: str) -> str:
    """Returns the error for a mean after `WordWeights`. sentence-transformers then divides by the
    sum of those weights, and not by the number of tokens.
    """
    return (
        f"The model has the module WordWeights, in {place!r}, before its Pooling, which "
        "therefore needs each token's weight. Use `sequence_pool(tokens, mask=mask, "
        "weights=word_weights[input_ids])` on the tokens as they are before that module."
    )


def _require_no_word_weights(config: Path) -> None:
    own = Path(os.path.abspath(config)).parent
    before = itertools.takewhile(lambda module: module[1] != own.name, _modules(own.parent))
    for kind, place in before:
        if kind == "WordWeights":
            raise ValueError(_needs_word_weights(place))


def is_pooling_class(kind: type) -> bool:
    return kind.__name__ == "Pooling" and kind.__module__.startswith("sentence_transformers.")


def _live_poolings(model: LiveModel) -> dict[str, Any]:
    modules = model.named_modules()
    return {name: one for name, one in modules if any(map(is_pooling_class, type(one).__mro__))}


def after_word_weights(model: Any) -> dict[str, Unreadable]:
    """The Pooling modules of a live model that divide by the weights of an earlier module."""
    poolings, refused = _live_poolings(model), {}
    weighting: dict[str, str] = {}  # the name of the latest WordWeights in each `Sequential` so far
    for name, module in model.named_modules():
        sequence = name.rpartition(".")[0]
        if any(kind.__name__ == "WordWeights" for kind in type(module).__mro__):
            weighting[sequence] = name
        elif name in poolings and sequence in weighting:
            modes, _ = _settings(module.get_config_dict())
            if _divides(modes):
                refused[name] = Unreadable(_needs_word_weights(weighting[sequence]))
    return refused


def _pooling_of(model: Any) -> PoolingModule:
    """The one Pooling module of a live model."""
    poolings = _live_poolings(model)
    if len(poolings) != 1:
        raise ValueError(
            f"`config` is a {type(model).__name__} with {len(poolings)} Pooling modules: "
            f'{list(poolings)}. Pass one, or list them with `pooling_layers(model, "torch")`.'
        )
    for refused in after_word_weights(model).values():
        raise ValueError(refused.reason)
    (pooling,) = poolings.values()
    own_forward = next(kind for kind in type(pooling).__mro__ if "forward" in vars(kind))
    if not is_pooling_class(own_forward):
        raise ValueError(
            f"The model's {type(pooling).__name__} has a `forward` of its own, which jaxpool "
            "cannot read. Port it with `sequence_pool`."
        )
    return pooling


def _config_in(folder: Path) -> Path:
    """The pooling's file, in a model's folder or in the module's own."""
    places = ["1_Pooling"] if (folder / "1_Pooling").is_dir() else [""]
    if (listing := folder / "modules.json").is_file():
        places = [place for kind, place in _modules(folder) if kind == "Pooling"]
        if len(places) != 1:
            raise ValueError(
                f"{listing} lists {len(places)} Pooling modules. Pass the `config.json` of one."
            )
    if not (config := folder / places[0] / "config.json").is_file():
        raise ValueError(f"{config} does not exist. Pass the model's `1_Pooling/config.json`.")
    return config


def _settings(source: object) -> tuple[tuple[str, ...], bool]:
    """The modes in a Pooling module's config, and its `include_prompt`."""
    fields = Fields("sentence-transformers", from_json(source, "a Pooling module's JSON"))
    flags = [flag for flag, _ in _MODES.values()]
    if not any(key in fields for key in ("pooling_mode", *flags, *_WIDTHS)):
        raise ValueError(
            "`config` has no `pooling_mode`, and no flag such as `pooling_mode_mean_tokens`. "
            "Pass the model's `1_Pooling/config.json`."
        )
    # As in sentence-transformers, `pooling_mode` overrides the flags. With neither, the mode is
    # "mean".
    flagged = [mode for mode, (flag, _) in _MODES.items() if fields.flag(flag)]
    modes = fields.choices("pooling_mode", {mode: mode for mode in _MODES}, flagged or "mean")
    include_prompt = fields.flag("include_prompt", True)
    fields.finish(*_WIDTHS)
    return modes, include_prompt


def from_sentence_transformers(config: Description | PoolingModule | LiveModel) -> SentencePool:
    """A model's pooling, as `f(token_embeddings, attention_mask=None, prompt_length=0)`.

    It turns `[..., tokens, width]` into `[..., modes * width]`. Padding may be on either side.
    Where `include_prompt` is false, the first `prompt_length` tokens after it are left out: an
    int, or one per sentence. The model's later modules, such as `Normalize`, are not applied.
    A model whose mean follows `WordWeights` is refused.

    Args:
        config: `1_Pooling/config.json` as a path, text or dict; the model's folder; a
            `SentenceTransformer`; or its `Pooling` module. It has either `pooling_mode`, or flags
            such as `pooling_mode_cls_token`.

    Examples:
        >>> pool = from_sentence_transformers({"pooling_mode": ["lasttoken", "mean"]})
        >>> pool(jnp.array([[[1.0], [3.0], [9.0]]]), [[1, 1, 0]]).tolist()
        [[3.0, 2.0]]
    """
    source: object = _pooling_of(config) if hasattr(config, "named_modules") else config
    source = source.get_config_dict() if hasattr(source, "get_config_dict") else source
    if isinstance(source, (str, os.PathLike)) and os.path.isdir(source):
        source = _config_in(Path(source))
    modes, include_prompt = _settings(source)
    if is_path(source) and _divides(modes):
        _require_no_word_weights(Path(str(source)))
    return functools.partial(_pool_tokens, modes, include_prompt)
