"""An imported graph computes what onnxruntime computes, or the error names the operator and the attribute."""

import numpy as np
import pytest
from helpers import run_onnxruntime

import mltoolkit as mt

pytestmark = pytest.mark.slow

IMAGE_SHAPE = (2, 7, 7)
KERNEL_SHAPES = [(3, 2, 3, 3)]
PARTIAL_WINDOW_ATTRIBUTES = {
    "kernel_shape": [3],
    "strides": [2],
    "pads": [1, 1],
    "ceil_mode": 1,
    "count_include_pad": 1,
}
POOL_NODE = ("GlobalAveragePool", [], {})
CLASSIFIER_NODE = ("Conv", [(5, 2, 7, 7)], {})


def write_graph(path, nodes, shape, opset):
    """Each node is (operator, shapes of its random constants, attributes)."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    rng = np.random.RandomState(0)
    protos = []
    constants = []
    for index, (operator, constant_shapes, attributes) in enumerate(nodes):
        names = [f"constant{index}_{constant_index}" for constant_index in range(len(constant_shapes))]
        for name, constant_shape in zip(names, constant_shapes, strict=True):
            constants.append(numpy_helper.from_array(rng.normal(0, 0.2, constant_shape).astype(np.float32), name))
        protos.append(helper.make_node(operator, [f"value{index}", *names], [f"value{index + 1}"], **attributes))
    graph_input = helper.make_tensor_value_info("value0", TensorProto.FLOAT, ["batch", *shape])
    graph_output = helper.make_tensor_value_info(f"value{len(nodes)}", TensorProto.FLOAT, None)
    graph = helper.make_graph(protos, "graph", [graph_input], [graph_output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


@pytest.mark.parametrize(
    ("nodes", "shape", "opset"),
    [
        ([("Conv", KERNEL_SHAPES, {"auto_pad": "SAME_UPPER"})], IMAGE_SHAPE, 13),
        ([("Conv", KERNEL_SHAPES, {"auto_pad": "SAME_LOWER", "strides": [2, 3]})], IMAGE_SHAPE, 13),
        ([("Conv", KERNEL_SHAPES, {"auto_pad": "VALID"})], IMAGE_SHAPE, 13),
        ([("Conv", [(3, 2, 5)], {"auto_pad": "SAME_UPPER"})], (2, 9), 13),
        ([("ConvTranspose", [(2, 3, 4, 4)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]})], IMAGE_SHAPE, 13),
        ([("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1})], IMAGE_SHAPE, 13),
        ([("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "SAME_UPPER"})], (2, 6, 6), 13),
        ([("Conv", [(3, 2, 2, 2)], {"auto_pad": "SAME_UPPER"})], IMAGE_SHAPE, 13),
        ([("Conv", KERNEL_SHAPES, {"dilations": [2, 2]})], IMAGE_SHAPE, 13),
        ([("MaxPool", [], {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER"})], IMAGE_SHAPE, 13),
        ([("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1})], IMAGE_SHAPE, 13),
        ([("Conv", [(3, 2, 2, 2)], {"auto_pad": "SAME_LOWER"})], IMAGE_SHAPE, 13),
        ([("Conv", KERNEL_SHAPES, {"pads": [0, 1, 2, 0], "strides": [2, 2]})], IMAGE_SHAPE, 13),
        ([("ConvTranspose", [(2, 3, 3, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]})], IMAGE_SHAPE, 13),
        ([("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"})], (2, 8, 8), 13),
        ([("MaxPool", [], {"kernel_shape": [3, 3], "pads": [0, 0, 1, 1]})], IMAGE_SHAPE, 13),
        ([("MaxPool", [], {"kernel_shape": [3], "pads": [1, 1]})], (2, 8), 9),
        ([("AveragePool", [], PARTIAL_WINDOW_ATTRIBUTES)], (2, 8), 19),
        ([("Softmax", [], {"axis": 3})], IMAGE_SHAPE, 11),
        ([("Softmax", [], {})], (5,), 9),
        ([("Softmax", [], {})], IMAGE_SHAPE, 11),
        ([("ReduceMean", [], {"axes": [1], "keepdims": 0})], (4, 3), 13),
    ],
    ids=str,
)
def test_attribute_is_applied(nodes, shape, opset, tmp_path):
    path = write_graph(tmp_path / "model.onnx", nodes, shape, opset)
    x = np.random.RandomState(1).standard_normal((3, *shape))
    np.testing.assert_allclose(mt.import_onnx(path).predict(x), run_onnxruntime(path, x), atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ([CLASSIFIER_NODE], 13),
        ([CLASSIFIER_NODE, ("Sigmoid", [], {})], 13),
        ([CLASSIFIER_NODE, ("Softmax", [], {})], 9),
        ([CLASSIFIER_NODE, ("Softmax", [], {"axis": 1})], 13),
        ([("Conv", [(5, 2, 1, 1)], {}), POOL_NODE, ("Softmax", [], {})], 11),
        ([POOL_NODE, ("Relu", [], {}), ("Conv", [(5, 2, 1, 1), (5,)], {})], 13),
    ],
    ids=str,
)
def test_output_with_unit_axes_keeps_every_class(nodes, opset, tmp_path):
    path = write_graph(tmp_path / "model.onnx", nodes, IMAGE_SHAPE, opset)
    x = np.random.RandomState(1).standard_normal((50, *IMAGE_SHAPE))
    model = mt.import_onnx(path)
    expected = run_onnxruntime(path, x)[:, :, 0, 0]
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)
    run = mt.train(model, mt.Dataset(x, np.arange(50) % 5, task="classification"), epochs=0)
    np.testing.assert_array_equal(run.predict(x), expected.argmax(axis=1))


@pytest.mark.parametrize(
    ("node", "opset", "attribute"),
    [
        (("ConvTranspose", [(2, 3, 3, 3)], {"output_shape": [9, 9]}), 13, "output_shape"),
        (("MaxPool", [], {"kernel_shape": [2, 2], "dilations": [2, 2]}), 13, "dilations"),
        (("Softmax", [], {"axis": 1}), 13, "axis"),
        (("Flatten", [], {"axis": 2}), 13, "axis"),
        (("ReduceMean", [], {"axes": [1]}), 13, "axes"),
        (("Dropout", [], {"seed": 3}), 13, "seed"),
    ],
    ids=str,
)
def test_unsupported_attribute_is_named(node, opset, attribute, tmp_path):
    path = write_graph(tmp_path / "model.onnx", [node], IMAGE_SHAPE, opset)
    with pytest.raises(mt.FileError, match=f"operator {node[0]} .*{attribute}"):
        mt.import_onnx(path)


def test_dropout_ratio_attribute(tmp_path):
    path = write_graph(tmp_path / "model.onnx", [("Dropout", [], {"ratio": 0.2})], (4,), 10)
    assert mt.import_onnx(path).layers[0].rate == 0.2
