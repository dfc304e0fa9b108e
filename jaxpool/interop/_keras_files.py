"""Where Keras and TensorFlow.js keep a model's config. Nothing else is read, and nothing is run."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from jaxpool.interop._sources import is_path, parse_json, parsed, unreadable

_FORMAT = "Keras's JSON or a .keras archive"
_INSTEAD = 'Load the model, and pass it or the file that `model.save("model.keras")` writes.'


def _parse(content: bytes | str) -> object:
    if isinstance(content, bytes) and content.startswith(b"\x89HDF"):
        raise ValueError(f"it is in HDF5, as an .h5 file is. {_INSTEAD}")
    return parse_json(content)


def _config_in(folder: Path) -> Path:
    for name in ("config.json", "model.json"):
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"The folder {folder} has no `config.json` or `model.json`. {_INSTEAD}")


def load_config(source: object) -> object:
    """Reads a model's config from a path, an archive, text or bytes. A live model, or a config that
    is already parsed, is returned as it is.
    """
    if isinstance(source, (str, os.PathLike)) and os.path.isdir(source):
        source = _config_in(Path(source))
    file = io.BytesIO(source) if isinstance(source, bytes) else source if is_path(source) else None
    if isinstance(file, (io.BytesIO, str, os.PathLike)) and zipfile.is_zipfile(file):
        try:
            with zipfile.ZipFile(file) as archive:
                source = archive.read("config.json")
        except (KeyError, zipfile.BadZipFile) as error:
            raise unreadable(source, _FORMAT, error) from None
    config = parsed(source, _FORMAT, _parse)
    # TensorFlow.js wraps the config once, and its converter twice.
    for key in ("modelTopology", "model_config"):
        config = config.get(key, config) if isinstance(config, Mapping) else config
    if isinstance(config, Mapping) and "node" in config:
        raise ValueError(
            "This is a TensorFlow.js graph model, which has no layers. Pass the Keras model that "
            "it came from, or convert that with `--output_format tfjs_layers_model`."
        )
    return config
