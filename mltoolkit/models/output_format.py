"""What a network's outputs hold, and their conversion to probabilities and point predictions."""

from dataclasses import dataclass

import numpy as np

from mltoolkit.nn.activations import Sigmoid, Softmax, sigmoid, softmax
from mltoolkit.nn.distribution_losses import Quantile
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import MAE, MSE, BerHu, Huber, Loss
from mltoolkit.utils.arrays import Array

MIN_PROBABILITY = 1e-12


@dataclass
class OutputFormat:
    """What a built network's output holds."""

    size: int
    dtype: np.dtype
    loss: Loss
    last_layer: Layer  # without an activation that the loss applies
    is_multilabel: bool = False

    @property
    def holds_probabilities(self) -> bool:
        """Whether a classifier's outputs were trained to be probabilities, rather than logits."""
        return isinstance(self.loss, MSE | MAE | Huber | BerHu) or isinstance(self.last_layer, Softmax | Sigmoid)


def compute_probabilities(values: Array, output: OutputFormat) -> Array:
    """Class probabilities from the last layer's output: (..., K) → (..., classes)."""
    if output.is_multilabel:
        if output.holds_probabilities:
            return np.clip(values, 0, 1)
        return sigmoid(values)
    if output.holds_probabilities:
        p = np.clip(values, MIN_PROBABILITY, 1)
    elif output.size == 1 or output.loss.fused_activation is Sigmoid:
        p = np.maximum(sigmoid(values), MIN_PROBABILITY)
    else:
        return softmax(values)
    if output.size == 1:
        return np.concatenate([1 - p, p], axis=-1)
    return p / p.sum(axis=-1, keepdims=True)


def select_point_predictions(predictions: Array, loss: Loss) -> Array:
    """Remove the last axis that ``predict`` has for several quantiles, keeping the level nearest to the median."""
    if isinstance(loss, Quantile) and loss.outputs_per_target > 1:
        return predictions[..., loss.point_output_index]
    return predictions
