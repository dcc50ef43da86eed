"""Each layer as ONNX nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from mltoolkit.interop.onnx_builder import OnnxBuilder
from mltoolkit.interop.onnx_extra_writers import EXTRA_WRITERS
from mltoolkit.interop.onnx_quantized_writers import write_quantized_layer
from mltoolkit.nn.activations import LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, SwiGLU, Tanh
from mltoolkit.nn.attention import ScaledDotProductAttention
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Add, Average, Concatenate, Multiply, SelectColumns
from mltoolkit.nn.normalization import BatchNorm, InstanceNorm, LayerNorm, RMSNorm
from mltoolkit.nn.pooling import AvgPool1d, AvgPool2d, GlobalAvgPool, GlobalMaxPool, MaxPool1d, MaxPool2d, Upsample
from mltoolkit.nn.quantization import QUANTIZED_CLASSES
from mltoolkit.nn.reshape import Flatten, SwapAxes
from mltoolkit.nn.windows import NO_PADDING, Window, get_image_size


def _write_dense(graph: OnnxBuilder, layer: Dense) -> None:
    if layer.has_bias and not layer.has_time_axis:
        graph.append_node("Gemm", layer.weight, layer.bias)
        return
    graph.append_node("MatMul", layer.weight)
    if layer.has_bias:
        graph.append_node("Add", layer.bias)


def _get_window_attributes(window: Window, axis_count: int) -> dict[str, Any]:
    """Return the attributes for the last ``axis_count`` axes. ``pads`` lists all starts, and then all ends."""
    start_padding, end_padding = zip(*window.padding[-axis_count:], strict=True)
    return {
        "kernel_shape": window.size[-axis_count:],
        "strides": window.stride[-axis_count:],
        "pads": start_padding + end_padding,
    }


def _write_convolution(graph: OnnxBuilder, layer: Conv2d) -> None:
    axis_count = layer.input_ndim - 1
    tensors = [layer.weight.transpose(3, 2, 0, 1)]
    if isinstance(layer, Conv1d):  # it has no height
        tensors[0] = tensors[0][:, :, 0]
    if layer.has_bias:
        tensors.append(layer.bias)
    attributes = _get_window_attributes(layer.window, axis_count)
    operator = "Conv"
    if isinstance(layer, ConvTranspose2d):
        operator = "ConvTranspose"
        attributes["output_padding"] = layer.output_padding
    dilations = layer.window.dilation[-axis_count:]
    graph.append_node(operator, *tensors, dilations=dilations, group=layer.group_count, **attributes)


def _write_pooling(graph: OnnxBuilder, layer: MaxPool2d | AvgPool2d) -> None:
    """``ceil_mode`` is written as explicit padding where that is equivalent, since runtimes differ on it."""
    axis_count = layer.input_ndim - 1
    padding = layer.compute_padding(get_image_size(layer.input_shape or ()))
    attributes = _get_window_attributes(replace(layer.window, padding=padding), axis_count)
    if isinstance(layer, MaxPool2d):
        graph.append_node("MaxPool", **attributes)
    elif not layer.count_include_pad or layer.window.padding == NO_PADDING:
        graph.append_node("AveragePool", count_include_pad=0, **attributes)
    else:
        attributes = _get_window_attributes(layer.window, axis_count)
        has_partial_window = padding != layer.window.padding
        graph.append_node("AveragePool", count_include_pad=1, ceil_mode=int(has_partial_window), **attributes)


def _write_attention(graph: OnnxBuilder, layer: ScaledDotProductAttention) -> None:
    length, width = layer.output_shape
    graph.append_node("Reshape", [0, 0, 3, layer.heads, -1])
    heads = graph.append_node("Transpose", perm=[2, 0, 3, 1, 4])
    q, k, v = (graph.add_node("Gather", heads, part) for part in range(3))
    graph.add_node("MatMul", q, graph.add_node("Transpose", k, perm=[0, 1, 3, 2]))
    graph.append_node("Mul", (width / layer.heads) ** -0.5)
    if layer.causal:
        graph.append_node("Add", np.triu(np.full((length, length), -np.inf), 1))
    graph.add_node("MatMul", graph.append_node("Softmax", axis=-1), v)
    graph.append_node("Transpose", perm=[0, 2, 1, 3])
    graph.append_node("Reshape", [0, 0, -1])


def _write_silu(graph: OnnxBuilder, x: str) -> str:
    return str(graph.add_node("Mul", x, graph.add_node("Sigmoid", x)))


def _write_swiglu(graph: OnnxBuilder, layer: SwiGLU) -> None:
    x = graph.last_output
    half = layer.output_shape[-1]
    a, b = (graph.add_node("Slice", x, [start], [start + half], [-1]) for start in (0, half))
    graph.add_node("Mul", _write_silu(graph, a), b)


def _write_rms_norm(graph: OnnxBuilder, layer: RMSNorm) -> None:
    x = graph.last_output
    graph.add_node("ReduceMean", graph.append_node("Mul", x), [-1])
    graph.append_node("Add", layer.eps)
    graph.add_node("Div", x, graph.append_node("Sqrt"))
    graph.append_node("Mul", layer.weight)


def _write_positions(graph: OnnxBuilder, layer: Positions) -> None:
    x = graph.last_output
    graph.add_node("Add", x, graph.add_node("Slice", layer.weight, [0], [layer.output_shape[0]]))


def _write_batch_norm(graph: OnnxBuilder, layer: BatchNorm) -> None:
    graph.append_node(
        "BatchNormalization", *layer.get_tensors().values(), epsilon=layer.eps, momentum=1.0 - layer.momentum
    )


#: layer class → a function of (graph, layer) that adds its nodes
WRITERS: dict[type, Callable[[Any, Any], object]] = {
    **dict.fromkeys([Dense, RelativeWidthDense], _write_dense),
    **dict.fromkeys([Conv1d, Conv2d, DepthwiseConv2d, PointwiseConv2d, ConvTranspose2d], _write_convolution),
    **EXTRA_WRITERS,
    ScaledDotProductAttention: _write_attention,
    **dict.fromkeys([MaxPool1d, MaxPool2d, AvgPool1d, AvgPool2d], _write_pooling),
    GlobalAvgPool: lambda graph, layer: graph.append_node("ReduceMean", list(layer.pooled_axes), keepdims=0),
    GlobalMaxPool: lambda graph, layer: graph.append_node("ReduceMax", list(layer.pooled_axes), keepdims=0),
    Upsample: lambda graph, layer: graph.append_node("Resize", "", [1.0, 1.0, *layer.window.size], mode="nearest"),
    Embedding: lambda graph, layer: graph.add_node(
        "Gather", layer.weight, graph.append_node("Cast", to=TensorProto.INT64)
    ),
    Positions: _write_positions,
    SelectColumns: lambda graph, layer: graph.append_node("Gather", layer.index_array, axis=1),
    SiLU: lambda graph, layer: _write_silu(graph, graph.last_output),
    SwiGLU: _write_swiglu,
    RMSNorm: _write_rms_norm,
    LayerNorm: lambda graph, layer: graph.append_node(
        "LayerNormalization", layer.weight, layer.bias, epsilon=layer.eps
    ),
    InstanceNorm: lambda graph, layer: graph.append_node(
        "InstanceNormalization", layer.weight, layer.bias, epsilon=layer.eps
    ),
    ReLU: lambda graph, layer: graph.append_node("Relu"),
    LeakyReLU: lambda graph, layer: graph.append_node("LeakyRelu", alpha=layer.slope),
    Sigmoid: lambda graph, layer: graph.append_node("Sigmoid"),
    Tanh: lambda graph, layer: graph.append_node("Tanh"),
    Softmax: lambda graph, layer: graph.append_node("Softmax", axis=-1),
    Dropout: lambda graph, layer: graph.append_node("Dropout", layer.rate),
    Flatten: lambda graph, layer: graph.append_node("Flatten"),
    SwapAxes: lambda graph, layer: graph.append_node("Transpose", perm=[0, 2, 1]),
    BatchNorm: _write_batch_norm,
}
WRITERS |= {cls: partial(write_quantized_layer, WRITERS[float_class]) for float_class, cls in QUANTIZED_CLASSES.items()}
MERGE_OPERATORS: dict[type, str] = {Add: "Add", Multiply: "Mul"}


def write_layer(graph: OnnxBuilder, layer: Layer, inputs: Any) -> str:
    """Add the nodes of ``layer``. ``inputs`` is a name or a tuple of names. Return the name of its output."""
    graph.scope = layer.name
    if type(layer) is Concatenate:
        return graph.add_node("Concat", *inputs, axis=layer.resolved_axis)
    if type(layer) is Average:
        return graph.add_node("Mean", *inputs)
    if type(layer) in MERGE_OPERATORS:
        graph.last_output = inputs[0]
        for name in inputs[1:]:
            graph.append_node(MERGE_OPERATORS[type(layer)], name)
        return graph.last_output
    if type(layer) not in WRITERS:
        raise ValueError(f"Layer {layer.name}, {layer!r}, has no ONNX form. Replace it to export this model.")
    graph.last_output = inputs
    WRITERS[type(layer)](graph, layer)
    return graph.last_output
