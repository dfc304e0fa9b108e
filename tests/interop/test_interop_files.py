"""Files and whole models, in the forms that people hold them."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from google.protobuf import any_pb2, text_format, wrappers_pb2
from support import oracle
from support.conformance import assert_close, assert_same, random_values

from jaxpool import PoolSpec, interop
from jaxpool.interop import from_lbann, from_onnx, from_openvino, from_torch, pooling_layers

CASES = Path(__file__).parents[1] / "cases"
NETS = {
    "dlprimitives": CASES / "net_dlprimitives.json",
    "lbann": CASES / "net_lbann.prototext",
    "mnn": CASES / "net_mnn.json",
    "openvino": CASES / "net_openvino.xml",
}
# A 3x3 max of stride 2, alone.
LAYERS = {
    "dlprimitives": '{"type": "Pooling2D", "options": {"kernel": 3, "stride": 2}}',
    "lbann": 'layer { pooling { pool_mode: "max" pool_dims: [3, 3] pool_strides_i: 2 } }',
    "mnn": '{"type": "Pooling", "main": {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2, '
    '"padType": "VALID"}}',
    "openvino": '<layer type="MaxPool"><data kernel="3,3" strides="2,2"/></layer>',
}
FORMS = {
    "path": lambda path: path,
    "name": str,
    "bytes": Path.read_bytes,
    "text": Path.read_text,
    "indented text": lambda path: "\n  " + path.read_text(),
    "text with a BOM": lambda path: "\ufeff" + path.read_text(),
    "Notepad": lambda path: path.read_text().replace("\n", "\r\n").encode("utf-8-sig"),
}
X = random_values(np.random.default_rng(0), (1, 2, 8, 9))
helper = onnx.helper


def assert_is_the_sample_net(layers):
    assert list(layers) == ["stem", "smooth", "head"]
    stem = oracle.pool("max", X, (3, 3), 2, 1, axes=(2, 3))[0]
    smooth = oracle.pool("mean", stem, (3, 2), 1, (1, 0), axes=(2, 3), count_include_pad=False)[0]
    x, head = X, smooth.mean((2, 3), keepdims=True)
    for pool, expected in zip(layers.values(), (stem, smooth, head), strict=True):
        x = pool(x)
        x = x[0] if isinstance(x, tuple) else x
        assert_close(x, expected)


def onnx_model(nodes, **options):
    return helper.make_model(helper.make_graph(nodes, "net", [], []), **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("framework", NETS)
def test_whole_net(framework, form):
    assert_is_the_sample_net(pooling_layers(FORMS[form](NETS[framework]), framework))


@pytest.mark.parametrize(
    ("framework", "parse"),
    [
        ("dlprimitives", json.loads),
        ("dlprimitives", lambda text: text.encode("utf-16")),
        ("lbann", lambda text: text.encode("utf-16")),
        ("mnn", lambda text: text.encode("utf-16")),
        ("openvino", ElementTree.fromstring),
        ("openvino", lambda text: text.encode("utf-16")),
    ],
)
def test_whole_net_parsed_or_in_utf16(framework, parse):
    assert_is_the_sample_net(pooling_layers(parse(NETS[framework].read_text()), framework))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("framework", LAYERS)
def test_one_layer(framework, form, tmp_path):
    (path := tmp_path / "layer").write_text(LAYERS[framework])
    pool = getattr(interop, f"from_{framework}")(FORMS[form](path))
    assert_same(pool(X), oracle.pool("max", X, (3, 3), 2, axes=(2, 3))[0])


@pytest.mark.parametrize(
    ("framework", "net"),
    [
        ("dlprimitives", '{"operators": [{"type": "Softmax"}, LAYER]}'),
        ("lbann", "model { layer { relu {} } LAYER }"),
        ("mnn", '{"oplists": [{"type": "Input"}, LAYER]}'),
        ("openvino", '<net><layers><layer type="Parameter"/>LAYER</layers></net>'),
    ],
)
def test_a_reader_takes_a_net_with_one_pooling_layer_and_names_those_of_others(framework, net):
    read = getattr(interop, f"from_{framework}")
    assert read(net.replace("LAYER", LAYERS[framework])) == read(LAYERS[framework])
    with pytest.raises(ValueError, match=f"'stem', 'smooth', 'head'.*pooling_layers.*{framework}"):
        read(NETS[framework])
    with pytest.raises(ValueError, match="no pooling layer"):
        read(re.sub(",? ?LAYER", "", net))


def test_lbann_as_json():
    layer = {"pooling": {"poolMode": "max", "poolDims": ["3", "3"], "poolStridesI": "2"}}
    assert from_lbann(json.dumps({"model": {"layer": [layer]}})) == from_lbann(LAYERS["lbann"])


@pytest.mark.parametrize(
    "operator",
    [
        "parameters { [type.googleapis.com/lbann_data.AddOperator] {} }",
        "parameters: < [type.googleapis.com/lbann_data.ClampOperator]: { min: -inf max: 1e+3 } >",
        r'parameters { type_url: "type.googleapis.com/lbann_data.ScaleOperator" value: "\t\360?" }',
        "[lbann_data.note]: -1; steps [{ size: 1 }, { size: 2 }]",
    ],
)
def test_lbann_with_operator_layers(operator):
    layer = f'layer {{ name: "sum" operator_layer {{ ops {{ {operator} }} }} }}'
    net = NETS["lbann"].read_text().replace("model {", f"model {{ {layer}")
    assert_is_the_sample_net(pooling_layers(net, "lbann"))


@pytest.mark.parametrize("as_one_line", [False, True])
def test_lbann_with_an_any_as_protobuf_writes_it(as_one_line):
    packed = any_pb2.Any()
    packed.Pack(wrappers_pb2.DoubleValue(value=-0.5))
    written = text_format.MessageToString(packed, as_one_line=as_one_line)
    assert written.startswith("[type.googleapis.com/")
    net = f"layer {{ operator_layer {{ ops {{ parameters {{ {written} }} }} }} }} {LAYERS['lbann']}"
    assert_same(from_lbann(net)(X), oracle.pool("max", X, (3, 3), 2, axes=(2, 3))[0])


def test_dlprimitives_with_the_comments_and_trailing_commas_that_it_accepts():
    net = NETS["dlprimitives"].read_text().replace('"pad": 1}', '"pad": 1, // "ceil_mode": true\n}')
    net = net.replace('"inputs": [{', '"doc": "a//b", "inputs": [{')
    assert_is_the_sample_net(pooling_layers(f"// A small net.\n{net} // The end.", "dlprimitives"))


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".textproto", ".onnxtxt", ".json"])
def test_onnx_text_as_editors_save_it(suffix, encoding, tmp_path):
    node = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])
    onnx.save(onnx_model([node]), path := tmp_path / f"net{suffix}")
    text = path.read_text()
    path.write_text(text, encoding, newline="\r\n")
    path = path.rename(path.with_suffix(suffix.upper()))
    for source in (path, *([f"\ufeff{text}"] if suffix == ".textproto" else [])):
        assert_same(from_onnx(source)(np.float32([[[1, 3, 2]]]))[0], [[[3, 3]]])
    with pytest.raises(ValueError, match=r"pass the path of a \.textproto"):
        from_onnx(path.rename(tmp_path / "net.txt"))


def test_onnx_model(tmp_path):
    model = onnx_model(
        [
            helper.make_node(
                "MaxPool", ["x"], ["a"], "stem", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
            ),
            helper.make_node("Identity", ["a"], ["b"]),
            helper.make_node(
                "AveragePool", ["b"], ["smooth"], kernel_shape=[3, 2], pads=[1, 0] * 2
            ),
            helper.make_node("GlobalAveragePool", ["smooth"], ["y"], "head"),
        ]
    )
    weights = model.graph.initializer.add(name="w", data_type=1, data_location="EXTERNAL")
    weights.external_data.add(key="location", value="left_behind.bin")
    (path := tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    for source in (model, path, str(path), path.read_bytes(), str(model)):
        assert_is_the_sample_net(pooling_layers(source, "onnx"))
    with pytest.raises(ValueError, match=r"'stem', 'smooth', 'head'.*pooling_layers"):
        from_onnx(path)


def test_onnx_branches_functions_and_repeated_names():
    def branch(size):
        node = helper.make_node("MaxPool", ["x"], ["y"], "pool", kernel_shape=[size])
        return helper.make_graph([node], "branch", [], [])

    inner = helper.make_node("AveragePool", ["x"], ["y"], "inner")
    inner.attribute.add(name="kernel_shape", ref_attr_name="size", type="INTS")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    function = helper.make_function("own", "Pool", ["x"], ["y"], [inner], opsets[:1], ["size"])
    nodes = [
        helper.make_node("If", ["c"], ["a"], else_branch=branch(2), then_branch=branch(3)),
        helper.make_node("Pool", ["a"], ["b"], domain="own", size=[4]),
    ]
    layers = pooling_layers(onnx_model(nodes, functions=[function], opset_imports=opsets), "onnx")
    assert list(layers)[:2] == ["pool", "pool#2"]
    assert [node.spec.window_shape for node in layers.values()] == [(2,), (3,), (4,)]


def test_torch_model(torch):
    nn, model = torch.nn, torch.nn.Sequential()
    model.stem, model.relu = nn.MaxPool2d(3, 2, 1), nn.ReLU()
    model.smooth, model.head = (
        nn.AvgPool2d((3, 2), 1, (1, 0), False, False),
        nn.AdaptiveAvgPool2d(1),
    )
    assert_is_the_sample_net(pooling_layers(model, "torch"))
    nested = nn.Sequential(model, model.stem)
    assert list(pooling_layers(nested, "PyTorch")) == ["0.stem", "0.smooth", "0.head", "1"]
    with pytest.raises(ValueError, match=r"'stem', 'smooth', 'head'.*pooling_layers"):
        from_torch(model)
    with pytest.raises(ValueError, match=r"layer '0'.*`norm_type`"):
        pooling_layers(nn.Sequential(nn.LPPool1d(3, 2)), "torch")
    assert pooling_layers(nn.Sequential(nn.LPPool1d(3, 2)), "torch", nonnegative=True)["0"].p == 3


def test_a_torch_forward_that_calls_a_pooling_is_named(torch):
    functional = torch.nn.functional

    class Held(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.max_pool2d = torch.nn.MaxPool2d(2)

        def forward(self, x):
            return functional.relu(self.max_pool2d(x))

    class Called(Held):
        def forward(self, x):
            return [functional.max_pool2d(x, k) for k in (2, 3)], functional.avg_pool2d(x, 2)

    assert list(pooling_layers(Held(), "torch")) == ["max_pool2d"]
    with pytest.raises(ValueError, match=r"layer '0\.forward'.*`avg_pool2d`, `max_pool2d`"):
        pooling_layers(torch.nn.Sequential(Called()), "torch")
    with pytest.warns(UserWarning, match="'forward' is left out"):
        assert list(pooling_layers(Called(), "torch", strict=False)) == ["max_pool2d"]


def test_a_layer_that_cannot_be_read_is_an_error_or_a_warning():
    net = NETS["openvino"].read_text().replace('"AvgPool"', '"PSROIPooling"')
    with pytest.raises(ValueError, match=r"layer 'smooth'.*PSROIPooling.*`strict=False`"):
        pooling_layers(net, "openvino")
    with pytest.warns(UserWarning, match="'smooth' is left out"):
        assert list(pooling_layers(net, "openvino", strict=False)) == ["stem", "head"]


def test_options_reach_the_layers_that_take_them():
    layers = pooling_layers(NETS["openvino"], "openvino", axes=(1, 2), dtype="float16")
    assert {spec.axes for spec in layers.values()} == {(1, 2)}
    assert [spec.dtype for spec in layers.values()] == [None, "float16", "float16"]


def ir_layer(kind, data, before, after):
    ports = ("".join(f"<dim>{n}</dim>" for n in shape) for shape in (before, after))
    template = "<input><port>{}</port></input><output><port>{}</port></output>"
    return f'<layer name="pool" type="{kind}"><data {data}/>{template.format(*ports)}</layer>'


@pytest.mark.parametrize(("out", "ceil_mode"), [((3, 4), False), ((4, 4), True)])
def test_an_old_ir_rounds_as_its_shapes_say(out, ceil_mode):
    data = 'kernel-x="3" kernel-y="3" stride="1,1,2,2" stride-x="2" stride-y="2" pool-method="max"'
    spec = from_openvino(ir_layer("Pooling", data, X.shape, (1, 2, *out)))
    assert_same(spec(X), oracle.pool("max", X, (3, 3), 2, axes=(2, 3), ceil_mode=ceil_mode)[0])


def test_adaptive_ir_layers():
    layer = ir_layer("AdaptiveMaxPool", "", (-1, 1, 5), (-1, 1, 3))
    pool = pooling_layers(layer, "openvino")["pool"]
    assert_same(pool(np.float32([[[1, 5, 2, 3, 4]]])), [[[5, 5, 4]]])
    with pytest.raises(ValueError, match="pooling_layers"):
        from_openvino(layer)
    with pytest.raises(ValueError, match="output size is not in the XML"):
        pooling_layers(ir_layer("AdaptiveAvgPool", "", (1, 1, 5), (1, 1, -1)), "openvino")
    whole = ir_layer("AdaptiveAvgPool", "", X.shape, (1, 2, 1, 1))
    assert from_openvino(whole) == PoolSpec("mean", None, dtype="same", axes=(2, 3))


@pytest.mark.parametrize(
    ("model", "framework", "message"),
    [
        *(("missing.file", name, "'missing.file' is neither an existing file") for name in NETS),
        ("missing.onnx", "onnx", "'missing.onnx' is neither an existing file"),
        (b"\x20\x00\x00\x00\x1c\x00\x24\x00\xff", "mnn", "MNNConvert"),
        (NETS["mnn"], "openvino", "net_mnn.json is not the XML of an OpenVINO IR"),
        (NETS["mnn"], "dlprimitives", "no `operators`"),
        (NETS["dlprimitives"], "mnn", "no `oplists`"),
        (NETS["mnn"], "lbann", "no `layer`"),
        (NETS["openvino"], "onnx", "is not an ONNX model"),
        (b"", "onnx", "no graph"),
        ("<html/>", "openvino", "no OpenVINO IR"),
        ('{"oplists": [\n{"type": "Pooling",}]}', "mnn", "line 2"),
        ('{"operators": [{"type": "A", "type": "B"}]}', "dlprimitives", "`type` is both"),
        ("model {\nlayer { pooling { pool_dims: [3, ", "lbann", "2:"),
        ("layer { unpooling { num_dims: 2 } }", "lbann", "`max_unpool`"),
        (LAYERS["lbann"].replace("strides", "stride"), "lbann", "`pool_stride_i`"),
        ("weights.pt", "torch", "torch.nn.Module"),
        (NETS["mnn"], "caffe", "Unknown `framework`"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_errors_name_the_cause(model, framework, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pooling_layers(model, framework)
