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


def saved_forms(model, folder):
    model.save(archive := folder / "model.keras")
    model.save(unzipped := folder / "unzipped", zipped=False)
    return model.to_json(), model.get_config(), archive, archive.read_bytes(), unzipped


def test_a_model_lists_the_same_layers_live_and_saved(keras, tmp_path):
    layers = keras.layers
    block = keras.Sequential([layers.ReLU(), layers.AvgPool2D(3, 1, name="smooth")], name="block")
    video = keras.Input((2, 12, 12, 3))
    frames = layers.TimeDistributed(layers.MaxPool2D(name="halve"), name="frames")(video)
    image = layers.Reshape((12, 6, 3))(frames)
    model = keras.Model(video, layers.GlobalMaxPool2D(name="head")(block(image)))
    for source in (model, *saved_forms(model, tmp_path)):
        found = pooling_layers(source, "keras")
        assert list(found) == ["frames/halve", "block/smooth", "head"]
        assert found["frames/halve"] == PoolSpec("max", (2, 2), 2)
        assert found["block/smooth"] == from_keras(block)
        assert_same(found["head"](np.arange(4.0).reshape(1, 2, 2, 1)), [[3]])
    with pytest.raises(ValueError, match=r"'block/smooth', 'head'.*pooling_layers"):
        from_keras(model)


@pytest.mark.parametrize(("rank", "channels"), [(1, "last"), (2, "first"), (3, "last")])
def test_calls_of_keras_ops_are_listed_live_and_saved(keras, rank, channels, tmp_path):
    ops, layout = keras.ops, {"data_format": f"channels_{channels}"}
    x = distinct_values((2, *(7, 5, 6, 4)[: rank + 1])) - 0.8
    given = keras.Input(x.shape[1:])
    outputs = [
        ops.max_pool(given + 0, 3, 2, "same", **layout),
        ops.average_pool(given, (4, 3, 2)[:rank], (1, 2, 1)[:rank], "same", **layout),
    ]
    if hasattr(ops, "adaptive_max_pool"):
        outputs.append(ops.adaptive_max_pool(given, (2,) * rank, **layout))
    inner = keras.Model(given, outputs, name="inner")
    model = keras.Model(outer := keras.Input(x.shape[1:]), inner(outer))
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        results = model(x)
    expected = {
        f"inner/{output._keras_history.operation.name}": result
        for output, result in zip(outputs, results, strict=True)
    }
    for source in (model, *saved_forms(model, tmp_path)):
        found = {name: pool(x) for name, pool in pooling_layers(source, "keras").items()}
        jax.tree.map(assert_close, found, expected)


def test_a_saved_custom_layer_is_named_since_its_file_hides_what_it_holds(keras, tmp_path):
    class Block(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.max_pool = keras.layers.MaxPool2D(name="halve")

        def call(self, x):
            return keras.ops.relu(self.max_pool(x))

    head = keras.layers.GlobalMaxPool2D(name="head")
    model = keras.Sequential([keras.Input((8, 8, 1)), Block(name="block"), head])
    assert list(pooling_layers(model, "keras")) == ["block/halve", "head"]
    for source in saved_forms(model, tmp_path):
        with pytest.raises(ValueError, match=r"layer 'block'.*Block.*Load the model"):
            pooling_layers(source, "keras")
        with pytest.warns(UserWarning, match="'block' is left out"):
            assert list(pooling_layers(source, "keras", strict=False)) == ["head"]


def test_code_that_calls_a_pooling_is_named_live_and_saved(keras, tmp_path):
    def halve(x):
        return keras.ops.max_pool(x, 2, 2)

    class Direct(keras.layers.Layer):
        def call(self, x):
            return keras.ops.average_pool(x, 2, 2)

    class Indirect(keras.layers.Layer):
        def shrink(self, x):
            return halve(x)

        def call(self, x):
            return self.shrink(x)

    for layer, call in [
        (Direct(name="down"), "average_pool"),
        (Indirect(name="down"), "max_pool"),
        (keras.layers.Lambda(halve, name="down"), "max_pool"),
    ]:
        model = keras.Sequential([keras.Input((8, 8, 1)), layer])
        with pytest.raises(ValueError, match=f"layer 'down'.*calls `{call}`"):
            pooling_layers(model, "keras")
        with pytest.raises(ValueError, match=r"layer 'down'.*whether its code pools"):
            pooling_layers(model.to_json(), "keras")


def test_a_saved_subclass_of_model_is_named(keras):
    class Net(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.down = keras.layers.MaxPool1D(name="down")

        def call(self, x):
            return self.down(x)

    assert list(pooling_layers(Net(), "keras")) == ["down"]
    with pytest.raises(ValueError, match=r"layer 'net'.*Net.*Load the model"):
        pooling_layers(Net(name="net").to_json(), "keras")


def test_other_layers_and_custom_initializers_are_not_named(keras):
    class Ones(keras.initializers.Ones):
        pass

    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Dense(2, kernel_initializer=Ones()),
            layers.Bidirectional(layers.RNN(layers.LSTMCell(2), return_sequences=True)),
            layers.Pipeline([layers.ReLU()]),
            layers.MaxPool1D(name="halve"),
        ]
    )
    for source in (model, model.to_json()):
        assert list(pooling_layers(source, "keras")) == ["halve"]


def older_model(*layers):
    """A config as Keras 2 writes it, with no `module` to say where each class comes from."""
    entries = [{"class_name": kind, "config": config} for kind, config in layers]
    return {"class_name": "Sequential", "config": {"name": "net", "layers": entries}}


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("TFOpLambda", {"function": "nn.max_pool2d"}, r"`nn\.max_pool2d`"),
        ("TFOpLambda", {"function": "compat.v1.nn.pool"}, r"`compat\.v1\.nn\.pool`"),
        ("TensorFlowOpLayer", {"node_def": {"op": "AvgPool"}}, "`AvgPool`"),
        ("ResidualBlock", {}, "ResidualBlock.*whether its code pools"),
        ("Lambda", {}, "Lambda.*whether its code pools"),
        ("TorchModuleWrapper", {}, "whose model may pool"),
    ],
)
def test_older_files_name_what_may_pool(kind, config, message):
    harmless = ("TFOpLambda", {"name": "sum", "function": "__operators__.add"})
    model = older_model(harmless, (kind, config | {"name": "down"}))
    with pytest.raises(ValueError, match=f"layer 'down'.*{message}"):
        pooling_layers(model, "keras")


@pytest.mark.parametrize("writer", ["the converter", "an early converter", "a browser"])
def test_tensorflow_js(writer, tmp_path):
    convolution = {"name": "conv", "kernel_initializer": {"class_name": "VarianceScaling"}}
    pooling = {"name": "halve", "pool_size": [2], "strides": [2], "padding": "same"}
    model = older_model(("Conv1D", convolution), ("AveragePooling1D", pooling))
    if writer == "an early converter":
        model["config"] = model["config"]["layers"]
    topology = model if writer == "a browser" else {"keras_version": "2.4.0", "model_config": model}
    content = {"format": "layers-model", "modelTopology": topology, "weightsManifest": []}
    (tmp_path / "model.json").write_text(json.dumps(content))
    for source in (content, tmp_path / "model.json", tmp_path):
        assert list(pooling_layers(source, "keras")) == ["halve"]
        assert_same(from_keras(source)(np.float32([[[1], [3], [8]]])), [[[2], [8]]])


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
        ({"class_name": "MaxPool", "config": {"pool_size": 2}}, "number of axes"),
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
    with pytest.raises(ValueError, match=r"is not Keras's JSON or a \.keras archive"):
        pooling_layers(tmp_path / "other.zip", "keras")
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    for source in (tmp_path / "model.h5", (tmp_path / "model.h5").read_bytes(), tmp_path):
        with pytest.raises(ValueError, match=r'model\.save\("model\.keras"\)'):
            pooling_layers(source, "keras")
    with pytest.raises(ValueError, match=r"graph model.*tfjs_layers_model"):
        pooling_layers({"modelTopology": {"node": [{"op": "MaxPool"}]}}, "keras")
    with pytest.raises(ValueError, match="no `layers`"):
        pooling_layers({"operators": []}, "keras")
