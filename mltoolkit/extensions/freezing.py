"""Select the parameters that train, and find the frozen prefix whose output can be computed once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import ADAPTER_NAMES, find_new_layers, get_lora_layers
from mltoolkit.nn.nodes import Node, find_cut_points, get_layers, mark_downstream, mark_upstream
from mltoolkit.utils.arrays import Shape
from mltoolkit.utils.validation import check_choice, check_positive

PREFIX_BATCH_SIZE = 64  # frozen layers save nothing, so a batch passes through them a few samples at a time

#: For each layer that trains, in order: the shape of the part of each parameter that trains.
TrainableShapes = dict[Layer, dict[str, Shape]]


def select_trainable(layers: Sequence[Layer], train_last: int | None, train_only: Any) -> TrainableShapes:
    """The parameters that are both in the last ``train_last`` layers and named by ``train_only``.

    In a model with LoRA adapters, ``train_only`` defaults to the adapters and the layers that were not pretrained.
    """
    layers = [layer for layer in layers if layer.param_shapes]
    if not layers:
        raise ValueError("This model has no parameters to train. Add a layer such as Dense().")
    if train_last and train_last > len(layers):
        raise ValueError(
            f"train_last={train_last}, but only {len(layers)} layers have parameters: "
            f"{', '.join(layer.name for layer in layers)}. Use {len(layers)} or less."
        )
    candidates = layers[-(train_last or len(layers)) :]
    if train_only is None and get_lora_layers(layers):
        train_only = [*ADAPTER_NAMES, *find_new_layers(layers)]
    if train_only is None:
        return {layer: dict(layer.param_shapes) for layer in candidates}

    fractions = _parse_train_only(train_only, layers)
    selection = {layer: _select_shapes(layer, fractions) for layer in candidates}
    if not any(selection.values()):
        raise ValueError(
            f"train_only={train_only!r} names no parameter within train_last={train_last}. Remove one of the two."
        )
    return {layer: shapes for layer, shapes in selection.items() if shapes}


def _get_selectors(layer: Layer, name: str) -> list[str]:
    """The names in ``train_only`` that select one parameter: each prefix of its dotted path, and its last part."""
    parts = name.split(".")
    prefixes = [".".join([layer.name, *parts[:count]]) for count in range(len(parts) + 1)]
    return [*prefixes, parts[-1]]


def _parse_train_only(train_only: Any, layers: Sequence[Layer]) -> dict[str, float]:
    """Selector → the fraction of the output units that it selects."""
    if isinstance(train_only, str):
        train_only = [train_only]
    if "auto" in train_only and all(layer.name != "auto" for layer in layers):
        raise ValueError(
            'train_only="auto" runs trials, so only train and compare take it, and not in changes or a list of names. '
            'Pass run.settings.train_only from such a run. To vary it in compare, use ["auto", ["dense1"], None].'
        )
    fractions = dict.fromkeys(train_only, 1.0)
    if isinstance(train_only, Mapping):
        fractions = dict(train_only)
    if not fractions:
        raise ValueError("train_only is empty, so nothing would train. Name a layer, or pass None.")
    selectors = [
        selector for layer in layers for name in layer.param_shapes for selector in _get_selectors(layer, name)
    ]
    for selector, fraction in fractions.items():
        check_choice("Each name in train_only", selector, dict.fromkeys(selectors))
        if check_positive("A fraction in train_only", fraction) > 1:
            raise ValueError(f"A fraction in train_only is at most 1; got {fraction} for {selector}.")
    return fractions


def _select_shapes(layer: Layer, fractions: Mapping[str, float]) -> dict[str, Shape]:
    """A fraction selects the layer's first output units, which lie along each parameter's last axis."""
    selected = {}
    for name in layer.param_shapes:
        for selector in _get_selectors(layer, name):
            if selector in fractions:
                selected[name] = fractions[selector]
    if len(set(selected.values())) > 1:
        raise ValueError(f"train_only gives {layer.name} more than one fraction. Its tensors need the same one.")
    shapes = {name: layer.param_shapes[name] for name in selected}
    fraction = min(selected.values(), default=1)
    if fraction == 1:
        return shapes
    if not layer.supports_partial_units:
        raise ValueError(
            f"{layer.name} cannot train only a fraction of its units. Dense and Conv2d can, unless they are shared."
        )
    return {name: (*shape[:-1], math.ceil(round(fraction * shape[-1], 9))) for name, shape in shapes.items()}


@dataclass
class Partition:
    """A network, split into a frozen prefix and the suffix that a training step runs."""

    trainable: TrainableShapes
    prefix: list[Node]
    suffix: list[Node]
    inference_layers: set[Layer]  # those that run as at prediction time


def partition_nodes(nodes: Sequence[Node], trainable: TrainableShapes) -> Partition:
    """A frozen layer with no trainable layer upstream runs as at inference, and so does everything before it.

    A Dropout after the last such layer belongs to the head, and is active. The prefix ends before that, at the last
    point where one array holds all that the suffix reads.
    """
    requires_grad = mark_downstream(nodes, trainable.__contains__)
    is_frozen = [bool(node.layer.param_shapes) and not requires_grad[index] for index, node in enumerate(nodes)]
    feeds_frozen = mark_upstream(nodes, is_frozen)
    is_inference = [first or second for first, second in zip(is_frozen, feeds_frozen, strict=True)]
    constant_count = 0
    while not requires_grad[constant_count]:
        if nodes[constant_count].layer.is_stochastic and not is_inference[constant_count]:
            break
        constant_count += 1
    prefix_length = 0
    if any(is_frozen[:constant_count]):
        prefix_length = max(index for index in find_cut_points(nodes) if index <= constant_count)
    inference_layers = {node.layer for index, node in enumerate(nodes) if is_inference[index] or index < prefix_length}
    return Partition(trainable, list(nodes[:prefix_length]), list(nodes[prefix_length:]), inference_layers)


def is_in_training_mode(layer: Layer, partition: Partition) -> bool:
    """Stored statistics, such as BatchNorm's, move only if all of the layer's parameters train."""
    if layer in partition.inference_layers:
        return False
    return not layer.buffer_shapes or partition.trainable.get(layer, {}) == layer.param_shapes


def describe_trainable(nodes: Sequence[Node], trainable: TrainableShapes) -> str:
    """What trains, in a sentence."""
    layers = get_layers(nodes)
    total_count = sum(math.prod(shape) for layer in layers for shape in layer.param_shapes.values())
    trainable_count = sum(math.prod(shape) for shapes in trainable.values() for shape in shapes.values())
    if trainable_count == total_count:
        return f"Trained: all {total_count:,} parameters."
    names = []
    for layer, shapes in trainable.items():
        if shapes == layer.param_shapes:
            names.append(layer.name)
        else:
            names.append(f"{layer.name} (part)")
    sentence = f"Trained: {trainable_count:,} of {total_count:,} parameters, in {', '.join(names)}."
    untrained = [layer.name for layer in layers if layer.param_shapes and layer not in trainable and not layer.trained]
    if untrained:
        sentence += f" Frozen but never trained, so still random: {', '.join(untrained)}."
    return sentence
