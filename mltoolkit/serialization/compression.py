"""Serialize quantized and pruned layers.

A file describes the float network. A layer is quantized if the file has a "weight_scale" for it.
"""

from collections.abc import Mapping

import numpy as np

from mltoolkit.nn.graph import Graph
from mltoolkit.nn.pruning import find_prunable_layers, get_packed_mask, set_packed_mask
from mltoolkit.nn.quantization import QUANTIZED_CLASSES, QuantizedLayer, get_input_channel_axis, quantize_layer
from mltoolkit.utils.arrays import Array


def get_float_structure(network: Graph) -> Graph:
    """Return ``network`` with the float class of each quantized layer. Only its structure is valid."""
    if not any(isinstance(layer, QuantizedLayer) for layer in network.get_leaf_layers()):
        return network
    structure = network.with_weights(network.weights())
    for layer in structure.get_leaf_layers():
        if isinstance(layer, QuantizedLayer):
            layer.__class__ = layer.float_class  # type: ignore[assignment]
    return structure


def restore_quantized_layers(network: Graph, weights: Mapping[str, Array]) -> None:
    """Convert the layers that are quantized in ``weights``. Their tensors are placeholders."""
    for layer in network.get_leaf_layers():
        if type(layer) not in QUANTIZED_CLASSES or f"{layer.name}.weight_scale" not in weights:
            continue
        for name in ("weight", "input_zero_point"):
            dtype = weights[f"{layer.name}.{name}"].dtype
            if dtype != np.int8:
                raise ValueError(f"{layer.name}.{name} has the dtype {dtype}; expected int8.")
        assert layer.input_shape is not None
        zeros = np.zeros(layer.input_shape[get_input_channel_axis(layer)], np.float32)
        quantize_layer(layer, zeros, zeros)


def serialize_masks(network: Graph) -> dict[str, Array]:
    """Layer name → packed mask, for each pruned layer."""
    masks = {name: get_packed_mask(layer) for name, layer in find_prunable_layers(network.get_leaf_layers()).items()}
    return {name: mask for name, mask in masks.items() if mask is not None}


def restore_masks(network: Graph, masks: Mapping[str, Array]) -> None:
    layers = find_prunable_layers(network.get_leaf_layers())
    for name, mask in masks.items():
        set_packed_mask(layers[name], np.asarray(mask))
