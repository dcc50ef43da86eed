"""Prepare a quantized or pruned network for training, and count what compression adds to its memory."""

import math
from collections.abc import Mapping
from typing import Any

from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import TrainableShapes, select_trainable
from mltoolkit.models.model import Model
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.pruning import count_mask_bytes, get_packed_mask, iter_weights
from mltoolkit.nn.quantization import QuantizedLayer, dequantize_layer, find_integer_tensor_names
from mltoolkit.utils.arrays import Shape
from mltoolkit.utils.validation import format_names


def dequantize_trainable_layers(network: Graph, settings: Settings) -> list[str]:
    """Dequantize each layer whose weight trains in any part of the run, and return a sentence if there is one."""
    layers = network.get_leaf_layers()
    quantized_layers = [layer for layer in layers if isinstance(layer, QuantizedLayer)]
    if not quantized_layers or settings.epochs == 0:
        return []
    phases: list[Mapping[str, Any]] = [{"train_last": settings.train_last, "train_only": settings.train_only}]
    phases += [change for change in (settings.changes or {}).values() if change.keys() & {"train_last", "train_only"}]
    if settings.unfreeze_at and settings.unfreeze_at < settings.epochs:
        phases.append({})

    # A fraction of the units is validated after the conversion, since only the float classes support it.
    selections = []
    for phase in phases:
        train_only = phase.get("train_only")
        if isinstance(train_only, Mapping):
            train_only = list(train_only)
        selections.append(select_trainable(layers, phase.get("train_last"), train_only))
    selected = [layer for layer in quantized_layers if any("weight" in each.get(layer, {}) for each in selections)]
    for layer in selected:
        dequantize_layer(layer)
    if not selected:
        return []
    return [f"Dequantized {format_names([layer.name for layer in selected])} for training, from the int8 weights."]


def check_no_integer_weights(trainable: TrainableShapes) -> None:
    names = [layer.name for layer, shapes in trainable.items() if shapes.keys() & find_integer_tensor_names(layer)]
    if names:
        raise ValueError(
            f"The weights of {format_names(names)} are int8 and cannot train. Select them with train_last, train_only "
            "or unfreeze_at in a new call of train, which dequantizes the layers of the network, or keep them frozen."
        )


def check_swappable(network: Graph, is_training: bool) -> None:
    """Dequantizing and masking need an entire weight in memory, which a swap budget does not count."""
    for layer in network.get_leaf_layers():
        if find_integer_tensor_names(layer):
            raise ValueError(f"swap cannot be combined with a quantized model: {layer.name} is int8. Remove swap.")
        if is_training and count_mask_bytes(layer):
            raise ValueError(
                f"swap cannot be combined with training a pruned model: {layer.name} has a mask. Remove swap."
            )


def count_compression_bytes(model: Model, layer: Layer, trainable_shapes: Mapping[str, Shape]) -> tuple[int, int]:
    """Return what to add to the bytes of the float layer's weights, and to those of its workspace.

    An int8 element takes one byte. A mask takes one bit for each weight, and one more byte while the weight trains.
    """
    weight_bytes = count_mask_bytes(layer)
    workspace_bytes = 0
    for name, owner in iter_weights(layer):
        weight_count = math.prod(owner.param_shapes["weight"])
        if name in trainable_shapes and get_packed_mask(owner) is not None:
            weight_bytes += weight_count
        if isinstance(owner, QuantizedLayer):
            float_dtype = model.dtype
            if name not in trainable_shapes:
                float_dtype = model.storage_dtype or model.dtype
            weight_bytes -= weight_count * (float_dtype.itemsize - 1)
            weight_bytes -= owner.input_zero_point.size * (model.dtype.itemsize - 1)
            if model.storage_dtype is None:  # otherwise the float copy of the weight is counted already
                workspace_bytes += weight_count * model.dtype.itemsize
    return weight_bytes, workspace_bytes
