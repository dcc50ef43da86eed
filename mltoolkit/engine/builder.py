"""Build a model for a dataset: its sizes, initial weights, preprocessing and loss."""

import itertools
import math
from dataclasses import replace

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.targets import TargetScaler
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.engine.compatibility import check_compatibility
from mltoolkit.engine.compression import check_swappable, dequantize_trainable_layers
from mltoolkit.engine.fine_tuning import adapt_inputs, has_same_outputs, is_relabeled, match_targets, reset_head
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.mixed_precision import get_storage_dtype
from mltoolkit.extensions.swapping import DiskAllocator, move_to_storage, open_swap_storage
from mltoolkit.models.heads import check_causality, check_output_shape, get_outputs_per_target, set_task_sizes
from mltoolkit.models.input_columns import resolve_input_columns
from mltoolkit.models.input_layout import resolve_input_layout
from mltoolkit.models.language_model import get_model_class
from mltoolkit.models.model import Model
from mltoolkit.models.output_checks import check_output_activations
from mltoolkit.models.output_shapes import append_output_layers, find_output_index, has_value_per_step
from mltoolkit.models.target_scaling import fit_targets_to_activation, pool_step_statistics, resolve_outliers
from mltoolkit.models.tasks import create_task
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Average
from mltoolkit.nn.nodes import PREVIOUS_NODE
from mltoolkit.nn.reshape import Flatten
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.utils.arrays import Shape
from mltoolkit.utils.byte_sizes import check_available_memory
from mltoolkit.utils.rng import create_bit_generator, create_rng
from mltoolkit.utils.validation import check_type


def get_network(model: Layer | Model) -> Graph:
    check_type("model", model, (Layer, Model), "mt.mlp(64), mt.Sequential(...) or run.model")
    if isinstance(model, Model):
        return model.network
    if isinstance(model, Graph) and type(model) in (Graph, Sequential):
        return model
    return Sequential(model)


def build_model(model: Layer | Model, data: Dataset, settings: Settings, seed: int, resuming: bool = False) -> Model:
    """A new model, ready to train on ``data``. Layers that have weights keep copies of them.

    A trained model is adapted to ``data`` as fine_tuning.py describes. With ``resuming``, it is copied unchanged.
    """
    network = get_network(model).copy()
    check_type("data", data, Dataset, "mt.Dataset(x, y) or mt.load_dataset('iris')")
    check_compatibility(settings.get_features(model))
    storage = _open_storage(model, settings)
    if storage:
        check_swappable(network, is_training=True)
    dtype_name = settings.get_dtype_name(model)
    storage_dtype = get_storage_dtype(dtype_name)
    dtype: np.dtype = np.dtype(np.float32)
    if dtype_name == "float64":
        dtype = np.dtype(np.float64)
    if resuming and isinstance(model, Model):
        _build_network(network, model.inputs.shape, settings, seed, dtype, storage)
        return replace(model, network=network, dtype=dtype, storage_dtype=storage_dtype, swap=storage)

    for layer in network.get_leaf_layers():
        if isinstance(layer, Average):
            layer.is_ensemble = False  # the loss constrains only the mean, so the branches drift apart
    targets = data.targets
    loss = settings.loss
    if isinstance(targets, TargetScaler):
        targets = resolve_outliers(targets, data, loss)
    pretrained_targets = None
    seen_samples = None
    adaptations: list[str] = []
    if isinstance(model, Model):
        seen_samples = model.seen_samples
        pretrained_targets, head_notes = match_targets(model.targets, targets)
        if head_notes and is_relabeled(model, data):
            pretrained_targets = None
        has_other_outputs = loss is not None and not has_same_outputs(loss, model.loss)
        dequantization_notes = dequantize_trainable_layers(network, settings)
        inputs, adaptations = adapt_inputs(model.inputs, network, data, settings)
        adaptations += dequantization_notes
        if pretrained_targets is not None and has_other_outputs:
            pretrained_targets = None
            reset_head(network, model.targets, targets)
            adaptations.append(f"Replaced the head: it had the outputs of {model.loss!r}, and the loss is {loss!r}.")
        elif pretrained_targets is None:
            adaptations.append(reset_head(network, model.targets, targets))
        else:
            adaptations += head_notes
            targets = pretrained_targets
        if pretrained_targets is model.targets:
            loss = loss or model.loss
    else:
        resolve_input_columns(network, data)
        inputs = resolve_input_layout(network, data)

    task = create_task(targets)
    task.check_loss(loss)
    set_task_sizes(network, task, loss, inputs.shape)
    new_layers = [layer for layer in network.get_leaf_layers() if layer.input_shape is None]
    _build_network(network, inputs.shape, settings, seed, dtype, storage)
    extended_network = append_output_layers(network, targets, get_outputs_per_target(loss))
    if extended_network is not None:
        network = extended_network
        _build_network(network, inputs.shape, settings, seed, dtype, storage)
    adaptations += dequantize_trainable_layers(network, settings)  # new layers are selectable only once built
    check_output_shape(network, task, loss)
    if isinstance(targets, Tokenizer) and not isinstance(model, Model):
        check_causality(network, dtype)
    nodes = network.get_nodes()
    loss = task.resolve_loss(loss, nodes[find_output_index(nodes)].layer)
    if isinstance(targets, TargetScaler):
        is_new_head = pretrained_targets is None
        if is_new_head and targets.output_dim > 1 and has_value_per_step(network):
            targets = pool_step_statistics(targets, data)
        targets = fit_targets_to_activation(network, targets, data, dtype, new_layers, is_new_head, loss)
    check_output_activations(network, task, loss, dtype)
    model_class = get_model_class(targets)
    return model_class(network, inputs, targets, loss, dtype, storage_dtype, storage, seen_samples, tuple(adaptations))


def _open_storage(model: Layer | Model, settings: Settings) -> SwapStorage | None:
    """Each run counts its own bytes. A swapped model may not fit in memory, so it stays swapped."""
    if settings.swap is None and isinstance(model, Model) and model.swap:
        return SwapStorage(model.swap.budget, model.swap.directory, model.swap.lookahead)
    return open_swap_storage(settings.swap)


def _build_network(
    network: Graph, input_shape: Shape, settings: Settings, seed: int, dtype: np.dtype, storage: SwapStorage | None
) -> None:
    """Initialize the layers that have no weights, in memory or in ``storage``."""
    if storage is None:
        _check_dense_memory(network, input_shape, settings, dtype)
        network.build_and_infer_shape(input_shape, create_rng(seed, "init"), dtype)
        return
    allocator = DiskAllocator(create_bit_generator(seed, "init"))
    allocator.storage = storage
    allocator.dtype = dtype
    move_to_storage(storage, network.get_leaf_layers())
    network.build_and_infer_shape(input_shape, allocator, dtype)
    move_to_storage(storage, network.get_leaf_layers())


def _check_dense_memory(network: Graph, shape: Shape, settings: Settings, dtype: np.dtype) -> None:
    """The sizes of a chain's Dense layers are known before any is built, so too many weights are refused at once."""
    nodes = network.get_nodes()
    if any(node.inputs != PREVIOUS_NODE for node in nodes):
        return
    widths = [shape[0], *(node.layer.units or 1 for node in nodes if isinstance(node.layer, Dense))]
    if isinstance(nodes[0].layer, Flatten):
        widths[0] = math.prod(shape)
    sizes = [fan_in * fan_out for fan_in, fan_out in itertools.pairwise(widths)]
    trainable_size = 0
    if not settings.train_only:
        trainable_size = sum(sizes[-(settings.train_last or len(sizes)) :])
    byte_count = (sum(sizes) + trainable_size * (1 + len(settings.optimizer.slots))) * dtype.itemsize
    description = f"Training this model's {sum(sizes):,} weights"
    check_available_memory(byte_count, description, "Use smaller layers, or train_last.")
