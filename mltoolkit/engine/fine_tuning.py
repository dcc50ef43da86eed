"""Adapt the first layer and the head of a pretrained network to a new dataset."""

import copy
from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from mltoolkit.data.column_matching import match_column_names
from mltoolkit.data.columns import factorize_as_text
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.features import UNSEEN, FeaturePreprocessor
from mltoolkit.data.label_arrays import MultiLabelEncoder
from mltoolkit.data.scaler import Scaler
from mltoolkit.data.targets import LabelEncoder, Targets, TargetScaler
from mltoolkit.data.tokenizer import Tokenizer, check_same_tokenizer
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import select_trainable
from mltoolkit.models.heads import find_heads
from mltoolkit.models.model import Model
from mltoolkit.models.target_scaling import OUTPUT_ACTIVATIONS
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.distribution_losses import GaussianNLL
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.losses import Loss
from mltoolkit.nn.nodes import find_cut_points, mark_downstream
from mltoolkit.nn.pruning import insert_weight_rows
from mltoolkit.nn.quantization import QuantizedLayer, dequantize_layer
from mltoolkit.nn.reshape import Flatten, SwapAxes
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_NEW_CATEGORY_COUNT = 1000
MAX_PROBE_SAMPLES = 256
MAX_CLIPPED_FRACTION = 0.05
#: The target name of a model from ``load_pretrained``. Its class indices are unrelated to a user's integer labels.
CHECKPOINT_TARGET_NAME = "checkpoint_class"


def adapt_inputs(
    inputs: FeaturePreprocessor, network: Graph, data: Dataset, settings: Settings
) -> tuple[FeaturePreprocessor, list[str]]:
    """Return the pretrained ``inputs`` adapted to ``data``, and a sentence for each change.

    The first layer of ``network`` is modified to match. Only training samples are consulted.
    """
    inputs = inputs.with_image_size(data.requested_image_size)
    if data.inputs.raw_shape != inputs.raw_shape and inputs.is_compatible_shape(data.inputs.raw_shape):
        inputs = inputs.copy_with(raw_shape=data.inputs.raw_shape)
    if data.inputs.na_values is not None and inputs is not data.inputs:
        inputs = inputs.copy_with(na_values=data.inputs.na_values)
    if inputs is data.inputs or inputs.layout == "tokens" or isinstance(data.targets, Tokenizer):
        return inputs, []
    _check_no_new_columns(inputs, data)
    if not inputs.categories and not np.isfinite(inputs.scaler.low).any():
        return inputs, []
    encoded = inputs.encode(data.source)
    inputs, scaling_notes = _refit_constant_columns(inputs, encoded, network, data, settings)
    inputs, category_notes = _add_category_values(inputs, encoded, network, data, settings)
    return inputs, scaling_notes + category_notes


def _match_columns(inputs: FeaturePreprocessor, data: Dataset) -> dict[str, str]:
    """Map the model's column names to those of ``data``. Columns that are only numbered match by index."""
    model_names = inputs.columns or []
    indices = [str(index) for index in range(data.source.shape[1])]
    data_names = data.inputs.columns or indices
    if data_names == indices and not set(model_names) <= set(data_names):
        return dict(zip(model_names, data_names, strict=False))
    return match_column_names(data_names, model_names)


def _check_no_new_columns(inputs: FeaturePreprocessor, data: Dataset) -> None:
    if inputs.columns is None or data.inputs.columns is None:
        return
    matches = _match_columns(inputs, data)
    matched_names = set(matches.values())
    new_names = [name for name in data.inputs.columns if name not in matched_names]
    # A missing column is the more likely mistake, and Inputs.compact reports it.
    if new_names and len(matches) == len(inputs.columns):
        raise ValueError(
            f"The pretrained model has no input for the column {format_names(new_names)}. Exclude it with "
            f'Dataset(..., roles={{{new_names[0]!r}: "ignore"}}), or train a new model on all columns.'
        )


def _refit_constant_columns(
    inputs: FeaturePreprocessor, encoded: Array, network: Graph, data: Dataset, settings: Settings
) -> tuple[FeaturePreprocessor, list[str]]:
    """Refit the scaling of columns that the pretrained scaler clips as (nearly) constant, and that now vary."""
    scaler = inputs.scaler
    candidates = np.flatnonzero(np.isfinite(scaler.low))
    if not len(candidates):
        return inputs, []
    values = inputs.get_numeric_features(encoded)[:, candidates][data.train.rows]
    refitted = Scaler.fit(values, np.arange(len(values)))
    is_clipped = (values < scaler.low[candidates]) | (values > scaler.high[candidates])
    clipped_fraction = is_clipped.mean(axis=(0, *range(2, values.ndim)))
    is_selected = (clipped_fraction > MAX_CLIPPED_FRACTION) & np.isinf(refitted.low).ravel()
    was_constant = np.isclose(scaler.low, scaler.high, rtol=1e-12, atol=0).ravel()[candidates]
    if inputs.columns or _is_first_layer_trainable(network, settings):
        is_selected |= was_constant & (refitted.low < refitted.high).ravel()
    else:
        # The border pixels of flattened images are sparse in one of almost any two datasets. An unnamed column
        # therefore blocks a frozen layer only if it was constant and is no longer sparse.
        is_selected &= was_constant
    indices = candidates[is_selected]
    if not len(indices):
        return inputs, []

    names = format_names(inputs.get_column_names(indices))
    subject = f"the column {names}, which was constant or nearly so in pretraining and now varies"
    _check_first_layer_trainable(network, settings, subject)
    scaler = copy.copy(scaler)
    for field in fields(scaler):
        array = getattr(scaler, field.name).copy()
        array[indices] = getattr(refitted, field.name)[is_selected]
        setattr(scaler, field.name, array)
    layer = _get_input_dense(network)
    if layer is not None and len(inputs.shape) == 1:
        for name in layer.param_shapes.keys() & {"weight", "lora_a"}:
            weight = np.array(layer.get_tensor(name))
            weight[indices] = 0  # these weights were never fitted to the column's new values
            layer.set_tensor(name, weight)
    return inputs.copy_with(scaler=scaler), [f"Refitted the scaling of {subject}."]


def _add_category_values(
    inputs: FeaturePreprocessor, encoded: Array, network: Graph, data: Dataset, settings: Settings
) -> tuple[FeaturePreprocessor, list[str]]:
    """Append an indicator for each new category value. Its weights start at 0, which preserves the predictions."""
    new_values = _find_new_category_values(inputs, encoded, data)
    if not new_values:
        return inputs, []
    descriptions = [f"{format_names(values)} in column {name!r}" for name, values in new_values.items()]
    subject = f"the new category values {'; '.join(descriptions)}"
    layer = _get_input_dense(network)
    if layer is None or max(map(len, new_values.values())) > MAX_NEW_CATEGORY_COUNT:
        raise ValueError(
            f"The model cannot be extended for {subject}: that requires Dense as its first layer, with no other "
            f"layer that reads the input, and at most {MAX_NEW_CATEGORY_COUNT:,} new values in a column. "
            "Drop those samples, or train a new model."
        )
    _check_first_layer_trainable(network, settings, subject)

    categories = {}
    insertion_indices = []
    end_index = inputs.numeric_count
    for name, values in inputs.categories.items():
        added_values = new_values.get(name, [])
        categories[name] = [*values, *added_values]
        end_index += len(values)
        insertion_indices += [end_index] * len(added_values)
    if isinstance(layer, QuantizedLayer):  # the new inputs have no calibrated range
        dequantize_layer(layer)
    insert_weight_rows(layer, insertion_indices)
    if "lora_a" in layer.param_shapes:
        layer.add_param("lora_a", np.insert(np.asarray(layer.get_tensor("lora_a")), insertion_indices, 0, axis=0))
    return inputs.copy_with(categories=categories), [f"Extended {layer.name} for {subject}."]


def _find_new_category_values(inputs: FeaturePreprocessor, encoded: Array, data: Dataset) -> dict[str, list[str]]:
    if not inputs.categories:
        return {}
    matches = _match_columns(inputs, data)
    frame = pd.DataFrame(data.source).rename(columns=str)
    new_values = {}
    for index, (name, known_values) in enumerate(inputs.categories.items(), inputs.numeric_count):
        column = frame[matches[name]].iloc[data.train.rows]
        unseen = set(factorize_as_text(column[encoded[data.train.rows, index] == UNSEEN])[1])
        # Encoding ignores case, but spellings that occur side by side, such as "Aa" and "AA", are distinct values.
        values = set(factorize_as_text(column)[1])
        spelling_counts = Counter(value.casefold() for value in values)
        unseen |= {value for value in values.difference(known_values) if spelling_counts[value.casefold()] > 1}
        if unseen:
            new_values[name] = sorted(unseen)
    return new_values


def _get_input_dense(network: Graph) -> Dense | None:
    """The Dense layer that has a row of weights for each input feature, if there is one."""
    nodes = network.get_nodes()
    index = next((index for index, node in enumerate(nodes) if not isinstance(node.layer, Flatten | Dropout)), 0)
    layer = nodes[index].layer
    is_only_reader = index + 1 in find_cut_points(nodes) and [node.layer for node in nodes].count(layer) == 1
    if isinstance(layer, Dense) and is_only_reader:
        return layer
    return None


def _is_first_layer_trainable(network: Graph, settings: Settings) -> bool:
    """Whether the weights of the first layer with parameters train during any part of the run."""
    if settings.unfreeze_at is not None and settings.unfreeze_at < settings.epochs:
        return True
    layers = network.get_leaf_layers()
    selections = [select_trainable(layers, settings.train_last, settings.train_only)]
    for change in (settings.changes or {}).values():
        if change.keys() & {"train_last", "train_only"}:
            selections.append(select_trainable(layers, change.get("train_last"), change.get("train_only")))
    first_layer = next(layer for layer in layers if layer.param_shapes)
    return any(selection.get(first_layer, {}).keys() - {"bias"} for selection in selections)


def _check_first_layer_trainable(network: Graph, settings: Settings, subject: str) -> None:
    if _is_first_layer_trainable(network, settings):
        return
    names = [layer.name for layer in network.get_leaf_layers() if layer.param_shapes]
    raise ValueError(
        f"The model cannot learn {subject}, because the weights of its first layer, {names[0]}, are frozen. "
        f"Train that layer too, as with train_only={list(dict.fromkeys([names[0], names[-1]]))} in place of "
        "train_last, or set unfreeze_at."
    )


def match_targets(pretrained: Targets, targets: Targets) -> tuple[Targets | None, list[str]]:
    """Return the encoding under which the pretrained head predicts ``targets``, or None if it does not.

    The second result has a sentence if that encoding has more classes than ``targets``.
    """
    if isinstance(pretrained, TargetScaler) and pretrained.is_task_unknown:
        return _match_imported_outputs(pretrained, targets), []
    if isinstance(targets, LabelEncoder) and isinstance(pretrained, LabelEncoder):
        has_same_size = targets.output_dim == pretrained.output_dim
        if targets.is_soft and not pretrained.is_soft and has_same_size:
            return replace(pretrained, is_soft=True), []  # the columns are in the order of the model's classes
    if targets.is_compatible_with(pretrained):
        return pretrained, []
    if isinstance(targets, Tokenizer) or isinstance(pretrained, Tokenizer):
        check_same_tokenizer(pretrained, targets)
    if _has_checkpoint_indices(pretrained):
        return None, []
    if isinstance(targets, LabelEncoder) and targets.is_subset_of(pretrained):
        return pretrained, [
            f"Kept the head for all {pretrained.output_dim} classes; the data has {targets.output_dim} of them."
        ]
    return None, []


def _has_checkpoint_indices(targets: Targets) -> bool:
    """Whether the labels of ``targets`` are only the indices of a published checkpoint's outputs."""
    if not isinstance(targets, LabelEncoder):
        return False
    return targets.names == [CHECKPOINT_TARGET_NAME] and targets.labels.dtype.kind == "i"


def has_same_outputs(loss: Loss, pretrained_loss: Loss) -> bool:
    """Whether a head that was trained with ``pretrained_loss`` has the outputs that ``loss`` reads."""
    if isinstance(loss, GaussianNLL) != isinstance(pretrained_loss, GaussianNLL):
        return False
    return loss.outputs_per_target == pretrained_loss.outputs_per_target


def is_relabeled(model: Model, data: Dataset) -> bool:
    """Whether the integer labels of ``data`` mean other classes than the same labels of ``model``.

    Classes 3 and 7 are often renamed 0 and 1. The model then predicts the training labels less often than chance.
    """
    if data.train.y.dtype.kind not in "iuf":
        return False
    features = model.inputs.encode(data.train.x[:MAX_PROBE_SAMPLES])
    class_ids = model.targets.encode_targets(data.train.y[:MAX_PROBE_SAMPLES])
    return (
        model.compute_metrics(model.transform_inputs(features), class_ids)["accuracy"] < 0.5 / data.targets.output_dim
    )


def _match_imported_outputs(outputs: TargetScaler, targets: Targets) -> Targets | None:
    """Interpret an imported network's outputs as unscaled values or as classes in order, if their count matches."""
    if isinstance(targets, LabelEncoder):
        is_binary_logit = outputs.output_dim == 1 and targets.output_dim == 2
        if outputs.output_dim == targets.output_dim or is_binary_logit:
            return targets
    if isinstance(targets, MultiLabelEncoder) and outputs.output_dim == targets.output_dim:
        return targets
    if isinstance(targets, TargetScaler) and outputs.output_dim == targets.output_dim:
        return replace(targets, mean=outputs.mean, scale=outputs.scale, statistics=targets.get_statistics())
    return None


def reset_head(network: Graph, pretrained: Targets, targets: Targets) -> str:
    """Mark the layers from the last Dense on for rebuilding, and return a sentence that says so."""
    while type(network) is Sequential and type(network.layers[-1]) in (Flatten, SwapAxes):
        network.layers.pop()  # it arranged the outputs for the pretrained targets
    if type(network.layers[-1]) in OUTPUT_ACTIVATIONS:
        network.layers.pop()  # its range belongs to the pretrained targets
    heads = find_heads(network)
    nodes = network.get_nodes()
    is_reset = mark_downstream(nodes, heads.__contains__)
    reset_layers = [node.layer for index, node in enumerate(nodes) if is_reset[index]]
    if not heads or any(layer.registered_sublayers and layer.param_shapes for layer in reset_layers):
        raise ValueError(
            "The targets differ from the model's, and it has no Dense output layer to replace. "
            "Add a head, as in mt.Sequential(run.model.network, mt.Dense())."
        )
    for layer in reset_layers:
        layer.input_shape = None
        layer.trained = False
    head_sizes = [head.units or 0 for head in heads]
    has_multiple_outputs = len(heads) > 1 and sum(head_sizes) == network.output_shape[-1]
    if not has_multiple_outputs:
        for head in heads:
            head.units = None
    elif sum(head_sizes) != targets.output_dim:
        raise ValueError(
            f"The model's outputs have the sizes {head_sizes}, and the data needs {targets.output_dim} in total. "
            "Add a head, as in mt.Sequential(run.model.network, mt.Dense())."
        )
    return (
        f"Replaced the head, {', '.join(head.name for head in heads)}, with a new one: it predicted "
        f"{_describe_targets(pretrained)}, and the data has {_describe_targets(targets)}."
    )


def _describe_targets(targets: Targets) -> str:
    if not isinstance(targets, TargetScaler):
        labels = getattr(targets, "labels", np.arange(targets.output_dim))
        return f"the classes {format_names(labels.tolist())}"
    if targets.is_task_unknown:
        return f"{targets.output_dim} unnamed outputs"
    mean, scale = targets.get_statistics()
    name = format_names(targets.names) or "y"
    if targets.output_dim > 1:
        return f"{targets.output_dim} targets ({name})"
    return f"{name} (mean {mean[0]:.3g}, scale {scale[0]:.3g})"
