"""What a training step costs in arithmetic and in memory, layer by layer."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.engine.compression import count_compression_bytes
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import (
    PREFIX_BATCH_SIZE,
    Partition,
    TrainableShapes,
    is_in_training_mode,
    partition_nodes,
)
from mltoolkit.extensions.saved_tensors import ReleaseFunction, select_release_functions
from mltoolkit.extensions.skipping.layer_skipper import get_buffer_capacity
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.unit_skipper import get_max_buffered_elements
from mltoolkit.extensions.skipping.units import Units, find_units
from mltoolkit.models.model import Model
from mltoolkit.nn.automatic import measure_tape_bytes
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node, get_layers, mark_downstream, propagate
from mltoolkit.nn.simplification import reorder_relu_maxpool
from mltoolkit.training.matrix_state import count_state_elements
from mltoolkit.training.parameter_roles import find_parameter_roles
from mltoolkit.training.parameters import BLOCK_SIZE
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.rng import LayerRNG

PROBE_SAMPLE_COUNT = 2
UNIT_COUNTER_BYTES = 4 * 8  # a unit's last update step, optimizer step count, update count and sample count

MemoryTable = list[dict[str, int]]  # for each layer: category → bytes


@dataclass
class Flops:
    """One layer's arithmetic. A multiplication and an addition count as two."""

    forward: int = 0  # for each sample
    input_grad: int = 0  # for each sample
    param_grads: int = 0  # for each sample
    update: int = 0  # for each update


def count_elements(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def _mark_input_grads(nodes: Sequence[Node], trainable: TrainableShapes) -> list[bool]:
    """For each node, whether a step calls its ``input_grad``."""
    requires_grad = mark_downstream(nodes, trainable.__contains__)
    return [
        any(index + offset >= 0 and requires_grad[index + offset] for offset in node.inputs)
        for index, node in enumerate(nodes)
    ]


def count_flops(nodes: Sequence[Node], trainable: TrainableShapes, settings: Settings) -> dict[Layer, Flops]:
    """Each gradient costs about what ``forward`` does. A fraction of the parameters costs that fraction."""
    table: dict[Layer, Flops] = {}
    for (layer, _), has_input_grad in zip(nodes, _mark_input_grads(nodes, trainable), strict=True):
        forward = layer.flops()
        trainable_count = count_elements(trainable.get(layer, {}))
        flops = table.setdefault(layer, Flops(update=trainable_count * settings.optimizer.flops))
        flops.forward += forward
        flops.param_grads += forward * trainable_count // max(1, count_elements(layer.param_shapes))
        if has_input_grad:
            flops.input_grad += forward
    return table


def estimate_memory(model: Model, trainable: TrainableShapes, settings: Settings, batch_size: int) -> MemoryTable:
    """The bytes of each layer in one step.

    "activations" stay from the forward pass until the backward pass. "workspace" is what one layer needs only
    while it computes, so a step needs the largest workspace and the sum of everything else.
    """
    nodes = model.get_nodes()
    partition = partition_nodes(nodes, trainable)
    saved_bytes = _measure_saved_bytes(model, partition, settings.skip is not None)
    roles = find_parameter_roles(model.get_nodes())
    suffix_layers = set(get_layers(partition.suffix))
    has_input_grad = dict(zip((node.layer for node in nodes), _mark_input_grads(nodes, trainable), strict=True))
    itemsize = model.dtype.itemsize
    units = find_skipped_units(model, trainable, settings)
    table = []
    for layer in get_layers(nodes):
        shapes = trainable.get(layer, {})
        trainable_count = count_elements(shapes)
        frozen_count = count_elements({name: shape for name, shape in layer.param_shapes.items() if name not in shapes})
        sliced_count = count_elements(
            {name: shape for name, shape in shapes.items() if shape != layer.param_shapes[name]}
        )
        activation_bytes = saved_bytes[layer] * batch_size // PROBE_SAMPLE_COUNT

        boundary_size = math.prod(layer.input_shape or ()) + math.prod(layer.output_shape)  # of x and y
        sample_workspace = boundary_size + layer.get_workspace_size(has_input_grad[layer])
        workspace = sample_workspace * batch_size
        if layer not in suffix_layers:  # the other samples of the batch wait on either side of the prefix
            waiting_size = math.prod(model.inputs.shape) + math.prod(partition.prefix[-1].layer.output_shape)
            active_count = min(batch_size, PREFIX_BATCH_SIZE)
            workspace = sample_workspace * active_count + waiting_size * (batch_size - active_count)
        if model.storage_dtype is not None and not model.swap:  # its weights and saved tensors are cast to float32
            workspace += frozen_count + max(0, activation_bytes // 2 - layer.get_workspace_size(False) * batch_size)
        if not layer.flops():
            workspace = 0

        row = {"weights": 0, "gradients": 0, "optimizer": 0, "activations": 0, "workspace": workspace * itemsize}
        if layer in suffix_layers:
            row["activations"] = activation_bytes
        table.append(row)
        if model.swap:  # its budget stands for weights, gradients and optimizer state
            row["workspace"] += model.swap.budget
            continue
        float32_count = count_elements(layer.param_shapes | layer.buffer_shapes) - frozen_count + sliced_count
        row["weights"] = frozen_count * _get_storage_itemsize(model) + float32_count * itemsize
        extra_weight_bytes, extra_workspace_bytes = count_compression_bytes(model, layer, shapes)
        row["weights"] += extra_weight_bytes
        row["workspace"] += extra_workspace_bytes
        row["gradients"] = trainable_count * itemsize
        row["optimizer"] = trainable_count * len(settings.create_update_rule().slots) * itemsize
        row["optimizer"] += (
            count_state_elements(settings.optimizer, roles, [(layer, name) for name in shapes]) * itemsize
        )
        if layer in units:
            _adjust_for_unit_skipping(row, units[layer], settings, trainable_count, batch_size, itemsize)
        elif shapes and settings.skip and settings.skip.carry and not units:
            row["gradients"] += get_buffer_capacity(layer, trainable_count, batch_size) * boundary_size * itemsize
            row["workspace"] += trainable_count * itemsize
    return table


def find_skipped_units(model: Model, trainable: TrainableShapes, settings: Settings) -> dict[Layer, Units]:
    """The layers that decide for each unit under ``settings.skip``."""
    if settings.skip and settings.skip.granularity == "unit":
        return find_units(model.get_nodes(), trainable)
    return {}


def _count_batch_elements(layer: Layer, batch_size: int) -> int:
    """Of x and dy."""
    return batch_size * (math.prod(layer.input_shape or ()) + math.prod(layer.output_shape))


def count_buffered_batches(
    rule: SkipUpdates, units: Units, weight_count: int, batch_size: int, max_elements: int = sys.maxsize
) -> int:
    """The maximum number of batches that unit skipping adds to the carried gradients in one product."""
    if not units.can_merge_batches:
        return 1
    max_elements = min(max_elements, get_max_buffered_elements(weight_count))
    return max(1, min(rule.decision_interval, max_elements // _count_batch_elements(units.layer, batch_size)))


def _adjust_for_unit_skipping(
    row: dict[str, int], units: Units, settings: Settings, weight_count: int, batch_size: int, itemsize: int
) -> None:
    """The update holds one chunk of rows. Only carrying, or the norm for ``clip``, needs the entire gradient."""
    rule = settings.skip
    assert rule is not None
    gradient_bytes = weight_count * itemsize
    array_count = len(settings.create_update_rule().slots) + 3  # with the weights, the gradient and a temporary
    workspace = array_count * min(weight_count, BLOCK_SIZE) * itemsize
    row["gradients"] = gradient_bytes * (rule.carry + (settings.clip is not None))
    row["optimizer"] += units.count * (UNIT_COUNTER_BYTES + itemsize)  # with its score
    row["activations"] += batch_size * math.prod(units.layer.output_shape) * itemsize  # dy stays until the update
    if rule.carry:
        batch_bytes = _count_batch_elements(units.layer, batch_size) * itemsize
        batch_count = count_buffered_batches(rule, units, weight_count, batch_size)
        if settings.workers:
            batch_count = 1
        row["gradients"] += (batch_count - 1) * batch_bytes
        workspace = max(workspace, batch_count * batch_bytes, gradient_bytes)  # the merged batches, then their product
    row["workspace"] += workspace


def count_retained_bytes(table: MemoryTable) -> int:
    """The bytes that stay allocated from the forward pass until the update."""
    return sum(sum(row.values()) - row["workspace"] for row in table)


def count_peak_bytes(table: MemoryTable) -> int:
    return count_retained_bytes(table) + max(row["workspace"] for row in table)


def count_cache_bytes(model: Model, prefix: Sequence[Node], sample_count: int) -> int:
    """What the outputs of a frozen prefix take."""
    if not prefix:
        return 0
    return sample_count * math.prod(prefix[-1].layer.output_shape) * _get_storage_itemsize(model)


def _get_storage_itemsize(model: Model) -> int:
    """The bytes of an element that is only stored: a saved activation or a frozen weight."""
    return (model.storage_dtype or model.dtype).itemsize


def _measure_saved_bytes(model: Model, partition: Partition, is_skipping: bool) -> Counter[Layer]:
    """Observe what each layer saves in a forward pass on a few samples. An array that two layers save counts once."""
    saved_bytes: Counter[Layer] = Counter()
    counted_arrays: dict[int, Array] = {}

    def measure(layer: Layer, x: Any, training: bool, release: ReleaseFunction | None = None) -> Array:
        probe = layer.copy_without_tensors()
        probe.clear_saved_tensors()
        probe.set_training(training, LayerRNG([0]))
        for name in layer.buffer_shapes:
            probe.set_tensor(name, layer.get_tensor(name).copy())
        y = probe.forward(x)
        if release:
            release(probe)
        for array in probe.get_saved_tensors().values():
            if isinstance(array.base, np.ndarray):
                array = array.base
            if id(array) in counted_arrays:
                continue
            counted_arrays[id(array)] = array
            itemsize = array.itemsize
            if array.dtype == model.dtype:
                itemsize = _get_storage_itemsize(model)
            saved_bytes[layer] += array.size * itemsize
        if training:
            saved_bytes[layer] += measure_tape_bytes(probe)
        return y

    x = np.zeros((PROBE_SAMPLE_COUNT, *model.inputs.shape), model.dtype)
    x = propagate(partition.prefix, x, lambda layer, x: measure(layer, x, training=False))
    counted_arrays.clear()
    nodes = reorder_relu_maxpool(partition.suffix)
    is_training = partial(is_in_training_mode, partition=partition)
    release_functions = iter(select_release_functions(nodes, partition.trainable, is_training, is_skipping))
    propagate(nodes, x, lambda layer, x: measure(layer, x, training=True, release=next(release_functions)))
    return saved_bytes
