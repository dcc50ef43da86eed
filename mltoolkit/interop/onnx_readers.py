"""Convert each supported ONNX operator to a layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.interop.onnx_node import Node
from mltoolkit.nn.activations import GELU, LeakyReLU, LogSoftmax, ReLU, Sigmoid, Softmax, Tanh
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.imported_layers import Permute
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.normalization import BatchNorm, InstanceNorm, LayerNorm
from mltoolkit.nn.pooling import AvgPool1d, AvgPool2d, GlobalAvgPool, GlobalMaxPool, MaxPool1d, MaxPool2d
from mltoolkit.nn.reshape import Flatten
from mltoolkit.nn.windows import Pair
from mltoolkit.utils.arrays import Array


@dataclass
class ImportedLayer:
    layer: Layer
    tensors: list[Array] = field(default_factory=list)  # in the order of ``layer.get_tensors()``


def _read_gemm(node: Node) -> ImportedLayer:
    """y = α·x·W + β·b"""
    node.require_attribute("transA", 0)
    weight = node.read_attribute("alpha", 1.0) * node.constants[0]
    if weight.ndim != 2:
        raise ValueError(f"its weight must be a matrix, but has shape {weight.shape}")
    if node.read_attribute("transB", 0):
        weight = weight.T
    if len(node.constants) > 1 and np.prod(node.constants[1].shape[:-1]) > 1:
        raise ValueError(f"its input C of shape {node.constants[1].shape} must be one bias for all samples")
    bias = node.read_attribute("beta", 1.0) * _get_bias(node, weight.shape[1])
    return ImportedLayer(Dense(weight.shape[1]), [weight, bias])


def _get_bias(node: Node, unit_count: int) -> Array:
    bias = np.zeros(unit_count)
    if len(node.constants) > 1:
        bias += node.constants[1].ravel()
    return bias


def _read_padding(node: Node, extents: list[int], strides: list[int], transposed: bool = False) -> list[Pair]:
    """Return the (start, end) padding of each spatial axis. ``extents`` are the kernel's sizes after dilation.

    Under ``auto_pad="SAME_..."`` the output size is ⌈input_size / stride⌉, or input_size·stride if ``transposed``.
    """
    axis_count = len(extents)
    pads = node.read_attribute("pads", [0] * 2 * axis_count)
    auto_pad = node.read_attribute("auto_pad", "NOTSET")
    if auto_pad == "NOTSET":
        return list(zip(pads[:axis_count], pads[axis_count:], strict=True))
    if auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad={auto_pad!r} is unknown")

    padding = []
    for input_size, extent, stride in zip(node.input_shape[1:], extents, strides, strict=True):
        if auto_pad == "VALID":
            total_padding = 0
        elif transposed:
            total_padding = extent - stride
        else:
            output_size = math.ceil(input_size / stride)
            total_padding = max(0, (output_size - 1) * stride + extent - input_size)
        if total_padding < 0:
            raise ValueError(f"auto_pad={auto_pad!r} gives negative padding on an axis of size {input_size}")
        start_padding = total_padding // 2
        if auto_pad == "SAME_LOWER":
            start_padding = total_padding - start_padding
        padding.append((start_padding, total_padding - start_padding))
    explicit_pads = [start for start, _ in padding] + [end for _, end in padding]
    if any(pads) and pads != explicit_pads:
        raise ValueError(f"pads={pads} contradicts auto_pad={auto_pad!r}")
    node.replace_attribute("auto_pad", "pads", explicit_pads)
    return padding


def _read_positive_sizes(node: Node, name: str, axis_count: int) -> list[int]:
    sizes: list[int] = node.read_attribute(name, [1] * axis_count)
    if min(sizes) < 1:
        raise ValueError(f"{name}={sizes} must be positive")
    return sizes


def _convert_to_argument(values_by_axis: list[Any]) -> Any:
    """A 1-D layer takes the value of its only axis, and a 2-D layer takes a (height, width) pair."""
    if len(values_by_axis) == 1:
        return values_by_axis[0]
    return tuple(values_by_axis)


def _read_convolution(node: Node, transposed: bool = False) -> ImportedLayer:
    weight = node.constants[0]
    kernel_shape = list(weight.shape[2:])
    axis_count = len(kernel_shape)
    if axis_count != 2 and (transposed or axis_count != 1):
        raise ValueError(f"kernel_shape={kernel_shape} has {axis_count} spatial axes")
    node.require_attribute("kernel_shape", kernel_shape)
    groups = node.read_attribute("group", 1)
    strides = _read_positive_sizes(node, "strides", axis_count)
    dilations = _read_positive_sizes(node, "dilations", axis_count)
    extents = [dilation * (size - 1) + 1 for size, dilation in zip(kernel_shape, dilations, strict=True)]
    output_padding = [0, 0]
    if transposed:
        node.require_attribute("output_shape", None)
        output_padding = node.read_attribute("output_padding", output_padding)
        extents = [extent + extra for extent, extra in zip(extents, output_padding, strict=True)]
    padding = _read_padding(node, extents, strides, transposed)

    size = _convert_to_argument(kernel_shape)
    options = {"stride": _convert_to_argument(strides), "padding": _convert_to_argument(padding), "groups": groups}
    if max(dilations) > 1:
        options["dilation"] = _convert_to_argument(dilations)
    filter_count = len(weight)
    layer: Layer
    if transposed:
        filter_count = weight.shape[1] * groups
        layer = ConvTranspose2d(filter_count, size, output_padding=tuple(output_padding), **options)
    elif math.prod(node.input_shape[1:]) == math.prod(kernel_shape) == groups == 1 and not np.any(padding):
        # A 1×1 convolution of one pixel, as after global pooling, is a Dense layer.
        tensors = [weight.reshape(filter_count, -1).T, _get_bias(node, filter_count)]
        return ImportedLayer(Sequential(Flatten(), Dense(filter_count)), tensors)
    elif axis_count == 1:
        weight = weight[:, :, None]
        layer = Conv1d(filter_count, size, **options)
    else:
        layer = Conv2d(filter_count, size, **options)
    return ImportedLayer(layer, [weight.transpose(2, 3, 1, 0), _get_bias(node, filter_count)])


def _read_pooling(classes_by_axis_count: dict[int, type[MaxPool2d | AvgPool2d]], node: Node) -> ImportedLayer:
    kernel_shape = node.read_attribute("kernel_shape")
    axis_count = len(kernel_shape)
    if axis_count not in classes_by_axis_count:
        raise ValueError(f"kernel_shape={kernel_shape} must have one or two axes")
    layer_class = classes_by_axis_count[axis_count]
    node.require_attribute("dilations", [1] * axis_count)
    node.read_attribute("storage_order")  # affects only the second output, the indices
    strides = _read_positive_sizes(node, "strides", axis_count)
    padding = _read_padding(node, kernel_shape, strides)
    options: dict[str, Any] = {}
    if np.any(padding):
        options["padding"] = _convert_to_argument(padding)
    if node.read_attribute("ceil_mode", 0):
        options["ceil_mode"] = True
    if issubclass(layer_class, AvgPool2d) and not node.read_attribute("count_include_pad", 0) and np.any(padding):
        options["count_include_pad"] = False
    return ImportedLayer(layer_class(_convert_to_argument(kernel_shape), _convert_to_argument(strides), **options))


def _read_global_pooling(layer_class: type[GlobalAvgPool], node: Node) -> ImportedLayer:
    return ImportedLayer(layer_class())


def _read_reduction(layer_class: type[GlobalAvgPool], node: Node) -> ImportedLayer:
    axes = node.read_attribute("axes", [])
    if node.constants:  # an input since opset 18
        axes = node.constants[0].tolist()
    node.read_attribute("noop_with_empty_axes")  # empty axes raise an error below
    reduced_axes = sorted(map(node.normalize_axis, axes))
    rank = len(node.input_shape) + 1
    node.read_attribute("keepdims")  # affects only the inferred shape
    if rank == 3 and reduced_axes == [1]:
        return ImportedLayer(layer_class(sequence=True))
    if rank == 4 and reduced_axes == [1, 2]:  # channels last
        return ImportedLayer(Sequential(Permute([2, 0, 1]), layer_class()))
    if reduced_axes and reduced_axes == list(range(2, rank)):
        return ImportedLayer(layer_class())
    raise ValueError(f"axes={axes} are neither all spatial axes nor a sequence's time axis")


def _read_softmax(layer_class: type[Layer], node: Node) -> ImportedLayer:
    shape = node.input_shape
    axis = node.read_attribute("axis", -1)
    index = node.normalize_axis(axis)
    if index > 0 and shape[index - 1] == math.prod(shape):  # such as (K, 1, 1)
        return ImportedLayer(Sequential(Flatten(), layer_class()))
    if index != len(shape):
        raise ValueError(f"axis={axis} is not the last axis of samples of shape {shape}")
    return ImportedLayer(layer_class())


def _read_dropout(node: Node) -> ImportedLayer:
    drop_probability = node.read_attribute("ratio", 0.5)
    if node.constants:  # an input since opset 12
        drop_probability = node.constants[0].item()
    if len(node.constants) > 1 and node.constants[1].item():
        raise ValueError("its training_mode is true. Export the model in inference mode")
    return ImportedLayer(Dropout(round(drop_probability, 7)))


def _read_batch_norm(node: Node) -> ImportedLayer:
    """ONNX's momentum weights the stored statistics, and ``BatchNorm``'s weights those of the batch."""
    node.require_attribute("training_mode", 0)
    node.require_attribute("spatial", 1)
    momentum = round(1 - node.read_attribute("momentum", 0.9), 6)
    momentum = min(momentum, 0.999999)  # BatchNorm requires a value below 1
    return ImportedLayer(BatchNorm(momentum, node.read_attribute("epsilon", 1e-5)), node.constants)


def _read_layer_norm(node: Node) -> ImportedLayer:
    node.require_attribute("stash_type", 1)
    axis = node.read_attribute("axis", -1)
    if node.normalize_axis(axis) != len(node.input_shape):
        raise ValueError(f"axis={axis} is not the last axis")
    weight = node.constants[0]
    return ImportedLayer(LayerNorm(node.read_attribute("epsilon", 1e-5)), [weight, _get_bias(node, weight.size)])


def _read_instance_norm(node: Node) -> ImportedLayer:
    return ImportedLayer(InstanceNorm(node.read_attribute("epsilon", 1e-5)), node.constants)


def _read_gelu(node: Node) -> ImportedLayer:
    return ImportedLayer(GELU(approximate=node.read_attribute("approximate", "none")))


#: operator → the function that converts one of its nodes
READERS: dict[str, Callable[[Any], ImportedLayer]] = {
    "Gemm": _read_gemm,
    "MatMul": _read_gemm,
    "Conv": _read_convolution,
    "ConvTranspose": partial(_read_convolution, transposed=True),
    "MaxPool": partial(_read_pooling, {1: MaxPool1d, 2: MaxPool2d}),
    "AveragePool": partial(_read_pooling, {1: AvgPool1d, 2: AvgPool2d}),
    "GlobalAveragePool": partial(_read_global_pooling, GlobalAvgPool),
    "GlobalMaxPool": partial(_read_global_pooling, GlobalMaxPool),
    "ReduceMean": partial(_read_reduction, GlobalAvgPool),
    "ReduceMax": partial(_read_reduction, GlobalMaxPool),
    "BatchNormalization": _read_batch_norm,
    "LayerNormalization": _read_layer_norm,
    "InstanceNormalization": _read_instance_norm,
    "Relu": lambda node: ImportedLayer(ReLU()),
    "LeakyRelu": lambda node: ImportedLayer(LeakyReLU(node.read_attribute("alpha", 0.01))),
    "Sigmoid": lambda node: ImportedLayer(Sigmoid()),
    "Tanh": lambda node: ImportedLayer(Tanh()),
    "Gelu": _read_gelu,
    "Softmax": partial(_read_softmax, Softmax),
    "LogSoftmax": partial(_read_softmax, LogSoftmax),
    "Dropout": _read_dropout,
}
