"""The gradient of one output of a model with respect to its raw input (Simonyan et al. 2014)."""

from typing import Any

import numpy as np

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.layouts import to_channels_first
from mltoolkit.data.scaler import Scaler
from mltoolkit.data.targets import TargetScaler
from mltoolkit.models.model import Model
from mltoolkit.models.output_shapes import get_target_shape
from mltoolkit.nn.activations import Sigmoid, sigmoid
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.lowering import create_node_operations
from mltoolkit.results.tracing import copy_nodes, get_backward_batch_size, run_backward, run_forward
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, format_names


def compute_saliency(model: Model, encoded: Array, target: Any = None, *, per_raw_unit: bool = True) -> Array:
    """Return ∂score/∂x in the shape of ``encoded``. Without ``per_raw_unit``, x is the standardized input."""
    _check_differentiable(model)
    output_index = _find_output_index(model, target)
    features = model.transform_inputs(encoded)
    operations = create_node_operations(copy_nodes(model), (), model.dtype, input_requires_grad=True)
    saliency = np.zeros(encoded.shape)
    batch_size = get_backward_batch_size(model)
    for batch_index, x in enumerate(features.iter_batches(batch_size)):
        with np.errstate(all="ignore"):
            output = run_forward(operations, x)
            dx = run_backward(operations, _compute_score_grad(model, output, output_index), input_requires_grad=True)
        if not np.isfinite(output).all() or not np.isfinite(dx).all():
            raise ValueError("The model's outputs or gradients are not finite. Train again with a lower learning rate.")
        rows = slice(batch_index * batch_size, (batch_index + 1) * batch_size)
        _backpropagate_preprocessing(model.inputs, encoded[rows], dx, saliency[rows], per_raw_unit)
    return saliency


def _check_differentiable(model: Model) -> None:
    has_embedding = any(isinstance(layer, Embedding) for layer in model.get_leaf_layers())
    if has_embedding or model.inputs.layout == "tokens":
        raise ValueError("Saliency does not support token ids: an Embedding has no gradient with respect to its input.")
    target_shape = get_target_shape(model.targets)
    if len(model.network.output_shape) != 1 or (target_shape is not None and len(target_shape.shape) > 1):
        raise ValueError(
            "Saliency does not support image or sequence targets: it explains one class or one target column."
        )


def _find_output_index(model: Model, target: Any) -> int | None:
    """Return the index of the class or the target column ``target``, or None for each sample's predicted class."""
    if model.task.name == "classification":
        labels = np.asarray(model.classes).tolist()
        if target is None:
            return None
        if target not in labels:
            raise ValueError(f"target must be one of the classes {format_names(labels)}; got {target!r}.")
        return int(labels.index(target))
    names = model.targets.names
    column_count = model.targets.output_dim
    if target is None and column_count == 1:
        return 0
    if isinstance(target, str) and target in names:
        return names.index(target)
    if target is None or isinstance(target, str) or check_int("target", target, 0) >= column_count:
        raise ValueError(
            f"target must select one of the model's {column_count} target columns by name or index, such as "
            f"target={[*names, 0][0]!r}; got {target!r}."
        )
    return int(target)


def _compute_score_grad(model: Model, output: Array, output_index: int | None) -> Array:
    """∂score/∂output. The score is a class's logit, or a regression output in the target's units."""
    indices: Any = output_index
    if output_index is None:
        indices = model.compute_probabilities(output).argmax(axis=1)
    dy = np.zeros_like(output)
    if model.task.name == "classification" and output.shape[1] == 1:
        dy[:, 0] = 2 * indices - 1  # the output is the logit of class 1, and the negative logit of class 0
    elif isinstance(model.targets, TargetScaler):
        column = indices * model.loss.outputs_per_target + model.loss.point_output_index  # the mean or the median
        dy[:, column] = model.targets.scale[indices]
        if model.loss.fused_activation is Sigmoid:
            dy *= sigmoid(output) * sigmoid(-output)
    else:
        dy[np.arange(len(output)), indices] = 1
    return dy


def _backpropagate_preprocessing(
    inputs: FeaturePreprocessor, encoded: Array, dx: Array, saliency: Array, per_raw_unit: bool
) -> None:
    """Fill ``saliency`` from ``dx``, the gradient of the network's input.

    A categorical column gets the gradient of its active one-hot feature, or 0 if it has none.
    """
    start = inputs.numeric_count
    for column, categories in enumerate(inputs.categories.values(), inputs.numeric_count):
        is_active = encoded[:, column, None] == np.arange(len(categories))
        saliency[:, column] = (dx[:, start : start + len(categories)] * is_active).sum(axis=1)
        start += len(categories)
    if inputs.categories:
        dx = dx[:, : inputs.numeric_count]
    elif inputs.layout in ("NTF", "grid"):  # the other layouts reach the network channels first
        dx = to_channels_first(dx, inputs.layout)
    numeric_saliency = inputs.get_numeric_features(saliency)  # a view
    numeric_saliency[...] = dx * _compute_scaler_slope(inputs.scaler, inputs.get_numeric_features(encoded))
    if per_raw_unit:
        numeric_saliency /= inputs.scaler.scale


def _compute_scaler_slope(scaler: Scaler, x: Array) -> Array:
    """The derivative of compress(clip(x)): 1 / (1 + excess / tail_scale), and 0 where x is clipped or imputed."""
    excess = np.abs(x - np.clip(x, scaler.tail_low, scaler.tail_high))
    is_unclipped = (x >= scaler.low) & (x <= scaler.high) & (scaler.low < scaler.high)
    return np.where(is_unclipped, 1 / (1 + excess / scaler.tail_scale), 0)
