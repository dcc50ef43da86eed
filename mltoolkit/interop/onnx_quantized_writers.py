"""A quantized layer in ONNX's QDQ format: the float operator, between QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from mltoolkit.interop.onnx_builder import OnnxBuilder
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.quantization import QuantizedLayer, get_input_channel_axis, get_weight_scale_axis
from mltoolkit.utils.arrays import Array

#: The scale axis of a kernel (kh, kw, C, U) → that axis in ONNX's (U, C, kh, kw)
KERNEL_AXES = {-1: 0, -2: 1}


def write_quantized_layer(
    write_float_layer: Callable[[Any, Any], object], graph: OnnxBuilder, layer: QuantizedLayer
) -> None:
    """``write_float_layer`` is the writer of the float class. The first constant that it adds must be the weight."""
    assert layer.input_shape is not None
    input_axis = 1 + len(layer.input_shape) + get_input_channel_axis(layer)
    input_scale = _add_constant(graph, layer.input_scale.astype(np.float32))
    input_zero_point = _add_constant(graph, layer.input_zero_point)
    graph.append_node("QuantizeLinear", input_scale, input_zero_point, axis=input_axis)
    graph.append_node("DequantizeLinear", input_scale, input_zero_point, axis=input_axis)

    node_index = len(graph.nodes)
    constant_index = len(graph.constants)
    # The bias gets its own node. After a single input scale, onnxruntime would round an operator's bias to int32.
    unbiased_layer: Any = layer.copy_without_tensors()
    unbiased_layer.has_bias = False
    write_float_layer(graph, unbiased_layer)
    if "bias" in layer.param_shapes:
        bias_shape = (-1,) + (1,) * (-get_input_channel_axis(layer) - 1)
        graph.append_node("Add", layer.get_tensor("bias").reshape(bias_shape))

    # A DequantizeLinear node takes the name of the weight's constant.
    weight = graph.constants[constant_index]
    weight_name = weight.name
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.int8), f"{weight_name}.int8"))
    weight_scale = _add_constant(graph, layer.weight_scale.astype(np.float32))
    weight_zero_point = _add_constant(graph, np.zeros(layer.weight_scale.shape, np.int8))
    weight_axis = KERNEL_AXES[get_weight_scale_axis(layer)]
    if isinstance(layer, Dense):
        weight_axis = 1
    inputs = [weight.name, weight_scale, weight_zero_point]
    graph.nodes.insert(
        node_index, helper.make_node("DequantizeLinear", inputs, [weight_name], weight_name, axis=weight_axis)
    )


def _add_constant(graph: OnnxBuilder, array: Array) -> str:
    """Add ``array`` in its own dtype, and return its name."""
    name = f"{graph.scope}.quantization.{len(graph.constants)}"
    graph.constants.append(numpy_helper.from_array(array, name))
    return name
