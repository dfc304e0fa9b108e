"""The Keras reader, against Keras on JAX and on configs as people write them."""

import json
import zipfile

import jax
import numpy as np
import pytest
from support.conformance import assert_close, assert_same
from support.transformed import distinct_values

from jaxpool import PoolSpec
from jaxpool.interop import from_keras, pooling_layers

LAYERS = {
    "MaxPooling": lambda rank: {"pool_size": (3, 2, 2)[:rank], "strides": 2, "padding": "same"},
    "AveragePooling": lambda rank: {"pool_size": (4, 3, 2)[:rank], "padding": "same"},
    "MaxPool": lambda rank: {},
    "AvgPool": lambda rank: {"pool_size": 3, "strides": (1, 2, 1)[:rank]},
    "GlobalMaxPooling": lambda rank: {"keepdims": rank == 2},
    "GlobalAveragePooling": lambda rank: {"keepdims": rank != 2},
    "AdaptiveMaxPooling": lambda rank: {"output_size": (4, 3, 2)[:rank]},
    "AdaptiveAveragePooling": lambda rank: {"output_size": 3},
}


def with_gradient(pool, x):
    def both(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(y)

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.jit(both)(x)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("rank", "channels"),
    [
        (2, "last"),
        *(
            pytest.param(*case, marks=pytest.mark.extended)
            for case in [(1, "first"), (1, "last"), (2, "first"), (3, "first"), (3, "last")]
        ),
    ],
)
def test_values_and_gradients_match_keras(keras, kind, rank, channels):
    if not hasattr(keras.layers, f"{kind}{rank}D"):
        pytest.skip(f"Keras {keras.__version__} has no {kind}")
    options = LAYERS[kind](rank) | {"data_format": f"channels_{channels}"}
    layer = getattr(keras.layers, f"{kind}{rank}D")(**options)
    x = distinct_values((2, *(7, 5, 6, 4)[: rank + 1])) - 0.8
    expected = with_gradient(layer, x)
    jax.tree.map(assert_close, with_gradient(from_keras(layer), x), expected)
    for config in (
        json.dumps(keras.layers.serialize(layer)),
        {"class_name": f"{kind}{rank}D", "config": options},
    ):
        assert_close(from_keras(config)(x), expected[0])


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_the_mean_of_steps_takes_a_mask(keras, data_format):
    layer, x = keras.layers.GlobalAveragePooling1D(data_format), distinct_values((3, 3, 3))
    mask, pool = np.array([[1, 1, 0], [0, 1, 0], [1, 0, 1]], bool), from_keras(layer)
    expected = with_gradient(lambda x: layer(x, mask=mask), x)
    jax.tree.map(assert_close, with_gradient(lambda x: pool(x, mask), x), expected)
    with pytest.raises(ValueError, match=r"`mask` has shape \(3,\)"):
        pool(x, mask[0])


def test_a_model_lists_the_same_layers_live_and_saved(keras, tmp_path):
    layers = keras.layers
    block = keras.Sequential([layers.ReLU(), layers.AvgPool2D(3, 1, name="smooth")], name="block")
    video = keras.Input((2, 12, 12, 3))
    frames = layers.TimeDistributed(layers.MaxPool2D(name="halve"), name="frames")(video)
    image = layers.Reshape((12, 6, 3))(frames)
    model = keras.Model(video, layers.GlobalMaxPool2D(name="head")(block(image)))
    model.save(path := tmp_path / "model.keras")
    for source in (model, model.to_json(), model.get_config(), path, path.read_bytes()):
        found = pooling_layers(source, "keras")
        assert list(found) == ["frames/halve", "block/smooth", "head"]
        assert found["frames/halve"] == PoolSpec("max", (2, 2), 2)
        assert found["block/smooth"] == from_keras(block)
        assert_same(found["head"](np.arange(4.0).reshape(1, 2, 2, 1)), [[3]])
    with pytest.raises(ValueError, match=r"'block/smooth', 'head'.*pooling_layers"):
        from_keras(model)


def test_a_subclass_is_read_only_if_it_keeps_the_call(keras):
    class Renamed(keras.layers.MaxPooling1D):
        pass

    class Doubled(Renamed):
        def call(self, inputs):
            return 2 * super().call(inputs)

    assert from_keras(Renamed(3)) == PoolSpec("max", (3,), 3)
    with pytest.raises(ValueError, match=r"layer 'twice'.*Doubled"):
        pooling_layers(keras.Sequential([Doubled(name="twice")]), "keras")


@pytest.mark.parametrize(
    "config",
    [
        {"class_name": "MaxPooling2D", "config": {"pool_size": [3, 3], "strides": None}},
        {"class_name": "maxpool2d", "pool_size": "(3, 3)", "padding": "VALID", "dtype": "float32"},
        b'\xef\xbb\xbf{"Class_Name": "MaxPool2D", "config": {"pool_size": 3.0, "name": "p"}}\r\n',
        {
            "class_name": "MaxPool2D",
            "config": {"pool_size": {"class_name": "__tuple__", "items": [3, 3]}},
        },
        {
            "class_name": "MaxPool2D",
            "config": {"pool_size": {"class_name": "__tuple__", "config": {"value": [3, 3]}}},
        },
    ],
)
def test_configs_need_no_keras(config):
    assert from_keras(config) == PoolSpec("max", (3, 3), 3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"name": "max_pooling2d", "pool_size": 2}, "no `class_name`"),
        ({"class_name": "Dense", "config": {}}, "is a Dense"),
        ({"class_name": "MaxPooling2D", "module": "mine"}, r"mine\.MaxPooling2D"),
        ({"class_name": "MaxPooling2D", "registered_name": "Mine>MaxPooling2D"}, "Mine>"),
        ({"class_name": "AveragePooling2D"}, "no `pool_size`"),
        ({"class_name": "MaxPooling2D", "pool_size": [2, 2, 2]}, "takes 2 values"),
        ({"class_name": "MaxPooling2D", "padding": "causal"}, "`padding` is 'causal'"),
        ({"class_name": "MaxPooling2D", "stride": 1}, "`stride`"),
        (
            {"class_name": "Sequential", "config": {"layers": [{"class_name": "ReLU"}]}},
            "no pooling",
        ),
    ],
)
def test_errors(config, message):
    with pytest.raises(ValueError, match=message):
        from_keras(config)


def test_files_that_hold_no_model(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    for name in ("other.zip", "model.h5"):
        with pytest.raises(ValueError, match=r"is not Keras's JSON or a \.keras archive"):
            pooling_layers(tmp_path / name, "keras")
    with pytest.raises(ValueError, match="no `layers`"):
        pooling_layers({"operators": []}, "keras")
