"""ONNX nodes for recurrent layers, GroupNorm, Reshape and the less common activations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mltoolkit.interop.onnx_builder import OnnxBuilder
from mltoolkit.nn.activations import ELU, GELU, SELU, LogSoftmax, Softplus
from mltoolkit.nn.imported_layers import Affine, Pad, Permute
from mltoolkit.nn.normalization import GroupNorm
from mltoolkit.nn.piecewise_activations import Clip, HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.recurrent import GRU, LSTM, RNN
from mltoolkit.nn.reshape import Reshape
from mltoolkit.utils.arrays import Array

#: The indices of a layer's gates in ONNX's order: i, o, f, g for LSTM, and u, r, n for GRU.
GATE_INDICES: dict[type, list[int]] = {RNN: [0], LSTM: [0, 3, 1, 2], GRU: [1, 0, 2]}


def _write_recurrent(graph: OnnxBuilder, layer: RNN) -> None:
    def select_blocks(tensor: Array, indices: list[int]) -> Array:
        """(..., D·blocks·U) → (D, len(indices)·U, ...)"""
        row_shape = tensor.shape[:-1]
        blocks = np.asarray(tensor).T.reshape(layer.direction_count, -1, layer.units, *row_shape)
        return blocks[:, indices].reshape(layer.direction_count, -1, *row_shape)

    gate_indices = GATE_INDICES[type(layer)]
    input_bias = select_blocks(layer.bias, gate_indices)
    recurrent_bias = np.zeros_like(input_bias)
    attributes: dict[str, Any] = {"hidden_size": layer.units}
    if isinstance(layer, GRU):
        recurrent_bias[:, -layer.units :] = select_blocks(layer.bias, [3])
        attributes["linear_before_reset"] = 1
    if layer.bidirectional:
        attributes["direction"] = "bidirectional"

    graph.append_node("Transpose", perm=[1, 0, 2])
    weights = [select_blocks(layer.weight, gate_indices), select_blocks(layer.recurrent, gate_indices)]
    bias = np.concatenate([input_bias, recurrent_bias], axis=1)
    graph.append_node(type(layer).__name__, *weights, bias, **attributes)  # (T, D, B, U)
    if layer.sequences:
        graph.append_node("Transpose", perm=[2, 0, 1, 3])
        graph.append_node("Reshape", [0, 0, -1])
    else:
        graph.select_second_output()  # the last states, (D, B, U)
        graph.append_node("Transpose", perm=[1, 0, 2])
        graph.append_node("Flatten")


def _write_group_norm(graph: OnnxBuilder, layer: GroupNorm) -> None:
    """Each group is one channel of an InstanceNormalization. GroupNormalization is deprecated in opset 20."""
    x = graph.last_output
    shape = graph.append_node("Shape")
    graph.add_node("Reshape", x, [0, layer.groups, -1])
    graph.append_node("InstanceNormalization", np.ones(layer.groups), np.zeros(layer.groups), epsilon=layer.eps)
    graph.append_node("Reshape", shape)
    graph.append_node("Mul", np.asarray(layer.weight)[layer.broadcast_index])
    graph.append_node("Add", np.asarray(layer.bias)[layer.broadcast_index])


def _write_clip(graph: OnnxBuilder, layer: Clip) -> None:
    bounds: list[float | str] = []
    for bound in layer.low, layer.high:
        if bound is None:
            bounds.append("")  # an omitted input
        else:
            bounds.append(bound)
    graph.append_node("Clip", *bounds)


def _write_pad(graph: OnnxBuilder, layer: Pad) -> None:
    starts, ends = zip(*layer.widths, strict=True)
    graph.append_node("Pad", [0, *starts, 0, *ends], float(layer.value), mode=layer.mode)


def _write_permute(graph: OnnxBuilder, layer: Permute) -> None:
    rank = len(layer.source_axes) + 1
    graph.append_node("Transpose", perm=[0, *(axis + rank for axis in layer.source_axes)])


#: layer class → a function of (graph, layer) that adds its nodes
EXTRA_WRITERS: dict[type, Callable[[Any, Any], object]] = {
    **dict.fromkeys(GATE_INDICES, _write_recurrent),
    Affine: lambda graph, layer: graph.add_node("Add", graph.append_node("Mul", layer.scale), layer.shift),
    Pad: _write_pad,
    Permute: _write_permute,
    Clip: _write_clip,
    ELU: lambda graph, layer: graph.append_node("Elu", alpha=layer.alpha),
    GELU: lambda graph, layer: graph.append_node("Gelu", approximate=layer.approximate),
    GroupNorm: _write_group_norm,
    HardSigmoid: lambda graph, layer: graph.append_node("HardSigmoid", alpha=1 / 6, beta=0.5),
    HardSwish: lambda graph, layer: graph.append_node("HardSwish"),
    LogSoftmax: lambda graph, layer: graph.append_node("LogSoftmax", axis=-1),
    ReLU6: lambda graph, layer: graph.append_node("Clip", 0.0, 6.0),
    Reshape: lambda graph, layer: graph.append_node("Reshape", [0, *layer.shape]),
    SELU: lambda graph, layer: graph.append_node("Selu"),
    Softplus: lambda graph, layer: graph.append_node("Softplus"),
}
