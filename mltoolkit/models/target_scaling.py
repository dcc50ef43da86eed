"""Adjust the standardization of regression targets to outliers and to the network's output activation."""

from dataclasses import dataclass, replace

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.targets import TargetScaler
from mltoolkit.models.output_shapes import find_output_index
from mltoolkit.nn.activations import (
    ELU,
    GELU,
    SELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.distribution_losses import GaussianNLL, Quantile
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import MAE, Huber, Loss
from mltoolkit.nn.nodes import Node, run_inference
from mltoolkit.nn.piecewise_activations import Clip, HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.recurrent import RNN
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_PIXEL_VALUE = 255
OUTPUT_ACTIVATIONS = (
    *(GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh),
    *(Clip, ELU, HardSigmoid, HardSwish, LogSoftmax, ReLU6, SELU, Softplus),
)
MIN_OUTLIER_RATIO = 20
MIN_OUTLIER_SAMPLE_COUNT = 20
# Inputs at which an output activation is evaluated. The first and last test for saturation.
PROBE_INPUTS = np.array([-1e6, -1e3, -4, -2, -1.28, -0.75, 0, 0.75, 1.28, 2, 4, 1e3, 1e6])


def resolve_outliers(targets: TargetScaler, data: Dataset, loss: Loss | None) -> TargetScaler:
    """Return ``targets``, standardized without outliers if ``loss`` is robust to them.

    One extreme value dominates both the standard deviation and the squared error, so the other targets are not
    learned. Raise ValueError if there is one and ``loss`` is None.
    """
    if targets.target_shape is not None or data.is_reconstruction:
        return targets  # a pixel that is rarely non-zero is not an outlier
    y = _get_fitted_targets(targets, data).astype(np.float64)
    is_outlier = np.column_stack([_find_outliers(column) for column in y.T])
    if not is_outlier.any():
        return targets
    if loss is None:
        column = int(is_outlier.any(axis=0).argmax())
        values = ", ".join(f"{value:.15g}" for value in np.unique(y[is_outlier[:, column], column])[:8])
        inliers = y[~is_outlier[:, column], column]
        name = "y"
        if targets.names:
            name = targets.names[column]
        raise ValueError(
            f"The target {name!r} has the extreme value {values}, and its other values are between "
            f"{inliers.min():.6g} and {inliers.max():.6g}. The squared error would fit little else. "
            f"Drop those samples with Dataset(..., na_values={{{name!r}: [{values}]}}), "
            "or keep them with loss=mt.Huber(), loss=mt.MAE() or an explicit loss=mt.MSE()."
        )
    if not isinstance(loss, MAE | Huber | Quantile) or targets.is_identity:
        return targets
    inlier_indices = np.flatnonzero(~is_outlier[: len(data.train)].any(axis=1))
    return TargetScaler.fit(y, targets.names, inlier_indices, standardize=True)


def pool_step_statistics(targets: TargetScaler, data: Dataset) -> TargetScaler:
    """Standardize targets shaped (N, T) with one mean and scale, because the same weights predict every step."""
    if targets.target_shape is not None or targets.is_identity:
        return targets
    y = data.train.y
    pooled = TargetScaler.fit(y, targets.names, np.arange(len(y)), True, TargetShape(y.shape[1:], "NF"))
    return replace(targets, mean=pooled.mean, scale=pooled.scale, statistics=targets.get_statistics())


def _get_fitted_targets(targets: TargetScaler, data: Dataset) -> Array:
    """The training targets followed by the validation targets, shaped (N, K)."""
    return targets.encode_targets(np.concatenate([data.train.y, data.validation.y]))


def _holds_8_bit_pixels(data: Dataset) -> bool:
    y = data.train.y
    return y.dtype == np.uint8 and (y.ndim > 2 or data.is_reconstruction) and bool(y.max() > 1)


def _find_outliers(y: Array) -> Array:
    """Mask up to 1% of ``y`` (at least 2 values) that are 20 times as far from the median as all other values."""
    if len(y) < MIN_OUTLIER_SAMPLE_COUNT:
        return np.zeros(len(y), bool)
    distances = np.abs(y - np.median(y))
    candidate_count = 1 + max(2, len(y) // 100)
    largest = np.sort(np.partition(distances, -candidate_count)[-candidate_count:])
    is_gap = (largest[1:] > MIN_OUTLIER_RATIO * largest[:-1]) & (largest[:-1] > 0)
    return distances > largest[:-1][is_gap].min(initial=np.inf)


@dataclass
class OutputActivation:
    """The nonlinear function f that a network applies after its last parameters."""

    layers: list[Layer]  # empty for a sigmoid that only the loss applies
    low: float
    high: float
    is_rectifier: bool = False  # f(z) = z for large z
    is_homogeneous: bool = False  # f(c·z) = c·f(z) for c > 0

    def scale_targets(self, targets: TargetScaler, data: Dataset) -> TargetScaler:
        """Return a scaling under which f acts in the target's units.

        mean + scale·f(z) has the range of f only if mean = 0, and scale = 1 for a bounded f. A rectifier keeps
        the scale, since scale·ReLU(z) = ReLU(scale·z). A smooth rectifier keeps it where it exceeds 1.
        For 8-bit images, an output of 1 is the pixel value 255.
        """
        scale = np.ones_like(targets.scale)
        if self.is_homogeneous:
            scale = targets.scale
        elif self.is_rectifier:
            scale = np.maximum(targets.scale, 1)
        elif self.high == 1 and _holds_8_bit_pixels(data):
            scale *= MAX_PIXEL_VALUE
        return replace(targets, mean=np.zeros_like(scale), scale=scale, statistics=targets.get_statistics())

    def initialize_bias(self, head: Layer | None, targets: TargetScaler) -> None:
        """Start a rectifier's output at the target's mean, as standardization does for a linear output."""
        if self.is_rectifier and isinstance(head, Dense) and head.has_bias and head.units == targets.output_dim:
            mean = np.array(targets.get_statistics()[0])
            head.bias[...] = mean / targets.scale

    def check_range(self, targets: TargetScaler, data: Dataset) -> None:
        """Raise ValueError if the network cannot output a training or validation target."""
        y = _get_fitted_targets(targets, data)
        low = targets.inverse_transform(np.full(targets.output_dim, self.low))
        high = targets.inverse_transform(np.full(targets.output_dim, self.high))
        tolerance = 1e-6 * targets.scale
        is_outside = ((y < low - tolerance) | (y > high + tolerance)).any(axis=0)
        if is_outside.any():
            column = is_outside.argmax()
            if not self.layers:
                raise ValueError(
                    f"BinaryCrossEntropy() is for classes, or for targets between 0 and {high[column]:.6g}, and this "
                    f"task is regression with y from {y.min():.6g} to {y.max():.6g}. "
                    'Use MSE(), or pass task="classification".'
                )
            names = format_names([layer.name for layer in self.layers])
            raise ValueError(
                f"The model ends in {self.layers[-1]!r} ({names}), so its predictions are between {low[column]:.6g} "
                f"and {high[column]:.6g}, but y ranges from {y[:, column].min():.6g} to {y[:, column].max():.6g}. "
                "End the model with Dense(), or transform y into that range."
            )
        if self.layers and isinstance(self.layers[-1], Softmax) and not np.allclose(y.sum(axis=1), 1, atol=0.02):
            raise ValueError(
                "The model ends in Softmax(), whose outputs sum to 1, but the targets of a sample do not. "
                "End the model with Dense(), or divide each sample's targets by their sum."
            )


def fit_targets_to_activation(
    network: Graph,
    targets: TargetScaler,
    data: Dataset,
    dtype: np.dtype,
    new_layers: list[Layer],
    rescale: bool,
    loss: Loss,
) -> TargetScaler:
    """Return ``targets`` scaled for the output activation of the built ``network``, if it has one."""
    activation = _find_output_activation(network, dtype)
    if loss.fused_activation is Sigmoid:
        if activation is not None and [type(layer) for layer in activation.layers[-1:]] != [Sigmoid]:
            raise ValueError(f"{loss!r} applies a sigmoid. Remove {activation.layers[-1]!r}, or use Sigmoid().")
        activation = activation or OutputActivation([], 0, 1)
        rescale = rescale or bool(targets.mean.any())
    if activation is None:
        return targets
    if isinstance(loss, GaussianNLL):
        raise ValueError(
            f"{loss!r} needs unbounded outputs. End the model with Dense(), not {activation.layers[-1]!r}."
        )
    if rescale:
        targets = activation.scale_targets(targets, data)
    activation.check_range(targets, data)
    head = next(layer for layer in reversed(network.get_leaf_layers()) if layer.param_shapes)
    if head in new_layers:
        activation.initialize_bias(head, targets)
    return targets


def _find_output_activation(network: Graph, dtype: np.dtype) -> OutputActivation | None:
    """Describe the layers after the last parameters or merge, or return None if they are affine.

    They are evaluated on ``PROBE_INPUTS``, so user-defined activations are covered too.
    """
    nodes = network.get_nodes()
    nodes = nodes[: find_output_index(nodes) + 1]
    if not any(node.layer.param_shapes for node in nodes):
        return None
    layers: list[Layer] = []
    for layer, _ in reversed(nodes):
        if layer.param_shapes or layer.has_multiple_inputs:
            break
        layers.insert(0, layer)
    if isinstance(nodes[-1].layer, RNN):
        return OutputActivation([nodes[-1].layer], -1, 1)
    if not layers:
        return None
    if isinstance(layers[-1], Softmax):
        return OutputActivation(layers, 0, 1)

    probes = np.multiply.outer(PROBE_INPUTS, np.ones(layers[0].input_shape or ())).astype(dtype)
    with np.errstate(all="ignore"):
        outputs = (
            run_inference([Node(layer) for layer in layers], probes).reshape(len(probes), -1)[:, 0].astype(np.float64)
        )
        slopes = np.diff(outputs) / np.diff(PROBE_INPUTS)
        if np.allclose(slopes, slopes[0], rtol=1e-3):
            return None
    low = float(np.nanmin(outputs))
    high = float(np.nanmax(outputs))
    if low < np.nanmin(outputs[1:-1]) - 1:
        low = -np.inf
    if high > np.nanmax(outputs[1:-1]) + 1:
        high = np.inf
    is_rectifier = bool(np.isclose(outputs[-1], PROBE_INPUTS[-1], rtol=1e-3))
    is_homogeneous = is_rectifier and np.allclose(outputs, np.where(PROBE_INPUTS > 0, 1, slopes[0]) * PROBE_INPUTS)
    return OutputActivation(layers, low, high, is_rectifier, is_homogeneous)
