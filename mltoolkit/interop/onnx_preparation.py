"""Rewrite an ONNX model into the form that is converted: a recent opset, one output, and no unused nodes."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from mltoolkit.utils.arrays import Array

ONNX_DOMAINS = ("", "ai.onnx")
MIN_OPSET = 13
MIN_IR_VERSION = 7  # that of MIN_OPSET


def get_opset(proto: Any) -> int:
    return int(max((entry.version for entry in proto.opset_import if entry.domain in ONNX_DOMAINS), default=MIN_OPSET))


def upgrade_opset(proto: Any) -> Any:
    opset = get_opset(proto)
    if opset >= MIN_OPSET:
        return proto
    proto.ir_version = max(proto.ir_version, MIN_IR_VERSION)
    try:
        return version_converter.convert_version(proto, MIN_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        operators = ", ".join(dict.fromkeys(node.op_type for node in proto.graph.node))
        raise ValueError(
            f"its operators ({operators}) cannot be converted from opset {opset} to {MIN_OPSET}: {error}"
        ) from error


def select_output(graph: Any) -> tuple[str, Array | None]:
    """Return the name of the value to import, and the class labels if skl2onnx exported a classifier."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def find_producer(name: str, skipped_operators: tuple[str, ...] = ("Identity", "Cast", "Reshape", "ZipMap")) -> Any:
        node = producers.get(name, onnx.NodeProto())
        while node.op_type in skipped_operators:
            node = producers.get(node.input[0], onnx.NodeProto())
        return node

    names = [value.name for value in graph.output]
    if len(names) == 1:
        last_node = find_producer(names[0], ("Identity",))
        if _is_column_reshape(last_node, constants):
            return last_node.input[0], None
        return names[0], None
    if len(names) == 2:
        label_node, probability_node = map(find_producer, names)
        if label_node.op_type == "Binarizer" and probability_node.op_type == "Sigmoid":  # multilabel
            return probability_node.output[0], None
        if label_node.op_type == "ArrayFeatureExtractor" and label_node.input[0] in constants:
            argmax_node = find_producer(label_node.input[1])
            if argmax_node.op_type == "ArgMax" and find_producer(argmax_node.input[0]) == probability_node:
                labels = numpy_helper.to_array(constants[label_node.input[0]])
                if labels.dtype.kind == "O":
                    labels = labels.astype(str)
                if probability_node.op_type == "Softmax":
                    return probability_node.output[0], labels
                if [find_producer(name).op_type for name in probability_node.input] == ["Sub", "Sigmoid"]:
                    return probability_node.input[1], labels  # the second of [1 − p, p]
    raise ValueError(f"it has the outputs {names}, and only one output or a classifier of skl2onnx is supported.")


def _is_column_reshape(last_node: Any, constants: dict[str, Any]) -> bool:
    """Whether ``last_node`` reshapes to (-1, 1), as skl2onnx does even with several targets."""
    if last_node.op_type != "Reshape" or last_node.input[1] not in constants:
        return False
    return np.array_equal(numpy_helper.to_array(constants[last_node.input[1]]), [-1, 1])


def remove_unused_nodes(graph: Any, output_name: str) -> None:
    """Make ``output_name`` the only output of ``graph``."""
    used_names = {output_name}
    for index in reversed(range(len(graph.node))):
        if used_names.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used_names.update(filter(None, graph.node[index].input))
    del graph.output[:]
    graph.output.append(helper.make_empty_tensor_value_info(output_name))
