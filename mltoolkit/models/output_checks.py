"""Reject an output activation that the loss and the target scaling cannot take into account."""

import numpy as np

from mltoolkit.models.output_shapes import find_output_index
from mltoolkit.models.target_scaling import OUTPUT_ACTIVATIONS
from mltoolkit.models.tasks import Regression, Task
from mltoolkit.nn.activations import LogSoftmax, Sigmoid, Softmax
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import MAE, MSE, BerHu, Huber, Loss
from mltoolkit.nn.merge import Concatenate
from mltoolkit.nn.sublayers import find_output_sublayer
from mltoolkit.utils.arrays import Array

PROBE_LOGITS = np.array([-30.0, -1.0, 1.0, 30.0])


def check_output_activations(network: Graph, task: Task, loss: Loss, dtype: np.dtype) -> None:
    """An activation counts only as the model's last layer, not in one of several outputs or inside a user's layer."""
    _check_log_softmax(network, task, loss)
    activation_classes: tuple[type[Layer], ...] = (Sigmoid, Softmax)
    consequence = f"the loss, {loss!r}, expects logits"
    is_standardized = isinstance(task, Regression) and loss.fused_activation is None
    if is_standardized:
        activation_classes = OUTPUT_ACTIVATIONS
        consequence = "it would act on a standardized target"
    elif loss.fused_activation is None:
        return

    nodes = network.get_nodes()
    nodes = nodes[: find_output_index(nodes) + 1]
    last_layer, offsets = nodes[-1]
    if isinstance(last_layer, Concatenate):
        for layer in [nodes[offset - 1].layer for offset in offsets if len(nodes) + offset > 0]:
            activation = _find_last_operation(layer, dtype)
            if isinstance(activation, activation_classes):
                raise ValueError(
                    f"One of the model's outputs ends in {activation!r} ({layer.name}), but {consequence}. "
                    "End each output with Dense, or apply one activation after mt.Concatenate()."
                )
    if last_layer.is_built_in() or last_layer.has_multiple_inputs:
        return
    if last_layer.param_shapes:
        is_invalid = isinstance(_find_last_operation(last_layer, dtype), activation_classes)
    else:  # for regression, target_scaling.py measures the range of a layer without parameters
        is_invalid = not is_standardized and _returns_probabilities(last_layer, dtype)
    if is_invalid:
        raise ValueError(
            f"The last layer, {last_layer!r}, ends in an activation, but {consequence}. Remove the activation "
            "from that layer, and end the model with a built-in one if it needs one, such as mt.Softmax()."
        )


def _check_log_softmax(network: Graph, task: Task, loss: Loss) -> None:
    """Log-probabilities are valid logits for a softmax, but not for a sigmoid, and they are not probabilities."""
    nodes = network.get_nodes()
    last_layer = nodes[find_output_index(nodes)].layer
    is_elementwise_loss = loss.fused_activation is Sigmoid or isinstance(loss, MSE | MAE | Huber | BerHu)
    if isinstance(last_layer, LogSoftmax) and (is_elementwise_loss or isinstance(task, Regression)):
        raise ValueError(
            f"The model ends in LogSoftmax(), but {loss!r} does not read log-probabilities. "
            "Remove that layer, or classify with loss=mt.CrossEntropy()."
        )


def _create_inputs(layer: Layer, values: Array, dtype: np.dtype) -> Array:
    """One sample for each of ``values``, which fills it."""
    return np.multiply.outer(values, np.ones(layer.input_shape or ())).astype(dtype)


def _find_last_operation(layer: Layer, dtype: np.dtype) -> Layer:
    if not layer.registered_sublayers or layer.has_multiple_inputs:
        return layer
    return find_output_sublayer(layer, _create_inputs(layer, np.zeros(2), dtype)) or layer


def _returns_probabilities(layer: Layer, dtype: np.dtype) -> bool:
    with np.errstate(all="ignore"):
        outputs = layer.run_inference(_create_inputs(layer, PROBE_LOGITS, dtype))
    return bool(outputs.min() >= 0 and 0 < outputs.max() <= 1)
