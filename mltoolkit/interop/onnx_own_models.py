"""Restore a network that ``export_onnx`` wrote: its layers from the metadata, and its weights from the graph."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from mltoolkit.interop.onnx_extra_writers import GATE_INDICES
from mltoolkit.nn.convolution import Conv1d, Conv2d
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.recurrent import GRU, RNN
from mltoolkit.serialization.components import build_uninitialized, deserialize_value
from mltoolkit.utils.arrays import Array, Shape


def restore_network(graph: Any, structure: Any, input_shape: Shape) -> Graph:
    """``structure`` is the serialized network. The name of each node starts with the name of its layer."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants_by_layer: dict[str, list[Any]] = defaultdict(list)
    for node in graph.node:
        arrays = [constants[name] for name in node.input if name in constants]
        constants_by_layer[node.name.rpartition(".")[0]] += [array for array in arrays if array.dtype.kind == "f"]

    network = deserialize_value(structure, ())
    network = build_uninitialized(network, input_shape, np.dtype(np.float32), constants.values())
    for layer in network.get_leaf_layers():
        layer.trained = True
        placeholders = layer.get_tensors()
        if not placeholders:
            continue
        tensors = constants_by_layer[layer.name][-len(placeholders) :]  # each writer adds the weights last
        if len(tensors) != len(placeholders):
            raise ValueError(f"its metadata lists the layer {layer.name}, whose weights are not in its graph.")
        for (name, placeholder), tensor in zip(placeholders.items(), _convert_layout(layer, tensors), strict=True):
            if tensor.squeeze().shape != placeholder.squeeze().shape:
                raise ValueError(f"{layer.name}.{name} is shaped {tensor.shape}; expected {placeholder.shape}.")
            layer.set_tensor(name, np.array(tensor.reshape(placeholder.shape), np.float32, order="C"))
    return network


def _convert_layout(layer: Layer, tensors: list[Array]) -> list[Array]:
    if isinstance(layer, RNN):
        return _convert_recurrent_layout(layer, *tensors)
    if not isinstance(layer, Conv2d):
        return tensors
    weight = tensors[0]
    if isinstance(layer, Conv1d):
        weight = weight[:, :, None]
    return [weight.transpose(2, 3, 1, 0), *tensors[1:]]


def _convert_recurrent_layout(layer: RNN, weight: Array, recurrent: Array, bias: Array) -> list[Array]:
    def reorder_gates(tensor: Array) -> Array:
        """(D, gates·U, ...) → (D, gates, U, ...), in the layer's order of gates"""
        blocks = tensor.reshape(layer.direction_count, -1, layer.units, *tensor.shape[2:])
        return blocks[:, np.argsort(GATE_INDICES[type(layer)])]

    input_bias, recurrent_bias = map(reorder_gates, np.split(bias, 2, axis=1))
    if isinstance(layer, GRU):
        input_bias = np.concatenate([input_bias, recurrent_bias[:, -1:]], axis=1)
    matrices = [reorder_gates(matrix).reshape(-1, matrix.shape[-1]).T for matrix in (weight, recurrent)]
    return [*matrices, input_bias.ravel()]
