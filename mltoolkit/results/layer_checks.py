"""Detect vanishing and exploding gradients, saturated units and dead ReLUs."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.targets import TargetScaler
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.models.output_shapes import find_output_index
from mltoolkit.nn.activations import ReLU, Sigmoid, Tanh
from mltoolkit.nn.axis_order import AxisOrder, get_input_order
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node, propagate
from mltoolkit.results.tracing import (
    LayerTrace,
    copy_nodes,
    get_backward_batch_size,
    select_evenly,
    trace_layers,
    use_batch_statistics,
)
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_PROBE_SAMPLES = 1000
MAX_DEAD_FRACTION = 0.4
# Limits of the gain ‖∂loss/∂y‖ / ‖∂loss/∂output‖, where y is a layer's output.
MIN_GAIN = 2e-3
MAX_GAIN = 300
MAX_GRADIENT_NORM = 1e3  # of a layer's parameters, for inputs and targets of unit scale
SATURATED_TANH = 0.99  # beyond it, the derivative is below 2% of its maximum
EXPLODING_FIX = 'Try smaller initial weights (init="glorot"), BatchNorm or LayerNorm, or clip=1.0.'


def check_layers(model: Model, data: Dataset, trainable_names: Collection[str], is_underfitting: bool) -> Iterator[str]:
    """Check the current weights on training samples."""
    traces = trace_layers(model, data, gradients=bool(trainable_names))
    trainable_traces = [trace for trace in traces if trace.layer.name in trainable_names and trace.param_grads.size]
    output_norm = traces[-1].output_grad_norm
    dead_unit_findings = list(_check_dead_units(model, data))
    if trainable_traces and output_norm != 0:
        if trainable_traces[0].output_grad_norm or not dead_unit_findings:  # dead units explain a gradient of 0
            yield from _check_vanishing_gradients(trainable_traces, output_norm)
        yield from _check_exploding_gradients(trainable_traces, output_norm, _get_target_scale(model, data))
    yield from _check_saturation(traces[: find_output_index(model.get_nodes())], is_underfitting)
    yield from dead_unit_findings


def check_initial_gradients(model: Model, probes: Sequence[tuple[Any, ...]]) -> Iterator[str]:
    """Check the gradient norms of a diverged run's first step, which do not depend on the learning rate."""
    is_unscaled = isinstance(model.targets, TargetScaler) and model.targets.is_identity
    if not probes or is_unscaled or (model.inputs.scaler.scale == 1).all():
        return
    norms = {name: norm for epoch, name, norm, _ in probes if epoch == 1 and not math.isnan(norm)}
    name = max(norms, key=norms.__getitem__, default="")
    if name and norms[name] > MAX_GRADIENT_NORM:
        yield (
            f"The model has exploding gradients from its initialization: before any update, the gradient norm of "
            f"{name} was {norms[name]:.2g}. {EXPLODING_FIX}"
        )


def _get_target_scale(model: Model, data: Dataset) -> float:
    """The magnitude of the targets as the loss reads them. Weights grow to reach it, and so does the gain."""
    if not isinstance(model.targets, TargetScaler):
        return 1.0
    targets = model.targets.encode_targets(data.train.y[: get_backward_batch_size(model)])
    return max(1.0, float(np.abs(model.transform_targets(targets).to_numpy()).mean()))


def _check_vanishing_gradients(traces: Sequence[LayerTrace], output_norm: float) -> Iterator[str]:
    first = traces[0]
    gain = first.output_grad_norm / output_norm
    # Averaging over n positions divides the norm by √n, and the weight gradient sums over them again.
    output_shape = first.layer.output_shape
    position_count = math.prod(output_shape[1:])
    if get_input_order(first.layer) is AxisOrder.TIME_FIRST:
        position_count = math.prod(output_shape[:-1])
    if len(traces) >= 3 and gain * math.sqrt(position_count) < MIN_GAIN:
        yield (
            f"The model has vanishing gradients: the gradient that reaches {first.layer.name} is {gain:.2g} times "
            'that at the output, so the first layers barely train. Try ReLU with init="he", BatchNorm, Residual '
            "connections, or fewer layers."
        )


def _check_exploding_gradients(traces: Sequence[LayerTrace], output_norm: float, target_scale: float) -> Iterator[str]:
    gains = np.nan_to_num([trace.output_grad_norm / output_norm for trace in traces], nan=np.inf, posinf=np.inf)
    index = int(gains.argmax())
    if gains[index] > MAX_GAIN * target_scale:
        yield (
            f"The model has exploding gradients: the gradient that reaches {traces[index].layer.name} is "
            f"{gains[index]:.2g} times that at the output. {EXPLODING_FIX}"
        )


def _check_saturation(traces: Sequence[LayerTrace], is_underfitting: bool) -> Iterator[str]:
    """A network that fits well may saturate many units, so its limit is higher."""
    max_fraction = 0.8
    if is_underfitting:
        max_fraction = 0.5
    fractions = {}
    for trace in traces:
        if not isinstance(trace.layer, Tanh | Sigmoid):
            continue
        outputs = trace.outputs
        if isinstance(trace.layer, Sigmoid):
            outputs = 2 * outputs - 1  # tanh(x / 2)
        fraction = float(np.mean(np.abs(outputs) > SATURATED_TANH))
        if fraction > max_fraction:
            fractions[trace.layer.name] = fraction
    if fractions:
        name = max(fractions, key=fractions.__getitem__)
        yield (
            f"The units in {name} are saturated: {fractions[name]:.0%} of their outputs are where the derivative is "
            f"below 2% of its maximum.{_format_other_layers(list(fractions), name)} Try scaled inputs, smaller "
            "initial weights, a lower learning rate, BatchNorm, or ReLU."
        )


def _check_dead_units(model: Model, data: Dataset) -> Iterator[str]:
    nodes = copy_nodes(model)
    use_batch_statistics(nodes)
    unit_axes = {node.layer: _find_unit_axis(nodes, index) for index, node in enumerate(nodes)}
    active_units: dict[str, Any] = {}

    def infer_and_record(layer: Layer, x: Array) -> Array:
        y = layer.forward(x)
        layer.clear_saved_tensors()
        if isinstance(layer, ReLU):
            is_positive = np.moveaxis(y != 0, unit_axes[layer], 0)
            is_active = is_positive.any(axis=tuple(range(1, y.ndim)))
            name = layer.name
            if name in active_units and active_units[name].shape != is_active.shape:
                name = f"{name} (width {len(is_active)})"  # one ReLU object that is used at several widths
            active_units[name] = is_active | active_units.get(name, False)
        return y

    [(features, _)] = get_split_arrays(model, data, ["train"])
    features = features.subset(select_evenly(features.sample_count, MAX_PROBE_SAMPLES))
    with np.errstate(all="ignore"):
        for batch in features.iter_batches(model.get_inference_batch_size(nodes)):
            propagate(nodes, batch, infer_and_record)
    names = [name for name, is_active in active_units.items() if 1 - is_active.mean() > MAX_DEAD_FRACTION]
    if names:
        name = min(names, key=lambda name: active_units[name].mean())
        yield (
            f"{(~active_units[name]).sum()} of the {len(active_units[name])} units in {name} are dead ReLUs: they gave "
            f"0 for every sample, so no gradient reaches them.{_format_other_layers(names, name)} "
            "Try a lower learning rate, or LeakyReLU."
        )


def _find_unit_axis(nodes: Sequence[Node], index: int) -> int:
    """The axis of a batch that indexes units: the last one in a time-first sequence, and otherwise axis 1."""
    while index >= 0 and len(nodes[index].layer.output_shape) == 2:
        layer, offsets = nodes[index]
        if layer.param_shapes:
            if get_input_order(layer) is AxisOrder.CHANNELS_FIRST:
                return 1
            return -1
        index += offsets[0]
    return 1


def _format_other_layers(names: Sequence[str], worst_name: str) -> str:
    other_names = [name for name in names if name != worst_name]
    if not other_names:
        return ""
    return f" Also affected: {format_names(other_names, 4)}."
