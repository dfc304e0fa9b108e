"""Runs ONNX models and single nodes in onnxruntime."""

import onnx
import onnxruntime


def run_model(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def make_node(op, inputs, outputs=1, domain="", **attributes):
    names = [f"x{n}" for n in range(inputs)], [f"y{n}" for n in range(outputs)]
    return onnx.helper.make_node(op, *names, domain=domain, **attributes)


def run_node(node, *arrays, opset=21):
    helper, feeds = onnx.helper, dict(zip(node.input, arrays, strict=True))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return run_model(helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds)
