"""Run a forward and a backward pass on a copy of a model, and record each layer's values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lowering import NodeOperations, Operation, create_node_operations, lower_backward, lower_forward
from mltoolkit.nn.nodes import Node, get_layers
from mltoolkit.nn.normalization import BatchNorm
from mltoolkit.utils.arrays import Array

MAX_BATCH_SIZE = 256
MAX_ACTIVATION_BYTES = 2**24  # of all layers' outputs for one batch, unless one sample exceeds it
MAX_RECORDED_VALUES = 10_000  # of each tensor


@dataclass
class LayerTrace:
    """The values of one node for one batch. The arrays are flat samples of at most ``MAX_RECORDED_VALUES``."""

    layer: Layer
    outputs: Array = field(default_factory=lambda: np.empty(0))
    param_grads: Array = field(default_factory=lambda: np.empty(0))  # recorded at a shared layer's first node
    output_grad_norm: float = 0.0  # ‖∂loss/∂y‖, for the last node and for nodes with parameters


def copy_nodes(model: Model) -> list[Node]:
    """Return nodes in inference mode that share the parameters of ``model``, and have their own buffers."""
    weights = model.weights()
    for layer in model.get_leaf_layers():
        for name in layer.buffer_shapes:
            weights[f"{layer.name}.{name}"] = np.array(layer.get_tensor(name))
    return model.with_weights(weights).get_nodes()


def use_batch_statistics(nodes: Sequence[Node]) -> None:
    """Put each BatchNorm that still has its initial running statistics in training mode, so that it normalizes."""
    for leaf in get_layers(nodes):
        for layer in leaf.get_all_layers():
            if isinstance(layer, BatchNorm) and not layer.running_mean.any() and (layer.running_var == 1).all():
                layer.set_training(True, layer.noise)


def get_backward_batch_size(model: Model) -> int:
    """Return a batch size at which the outputs of all layers fit in ``MAX_ACTIVATION_BYTES``."""
    element_count = sum(math.prod(node.layer.output_shape) for node in model.get_nodes())
    element_count += math.prod(model.network.input_shape or ())
    batch_size = MAX_ACTIVATION_BYTES // (element_count * model.dtype.itemsize)
    return min(max(batch_size, 2), MAX_BATCH_SIZE)


def select_evenly(count: int, max_count: int) -> Array:
    """Return at most ``max_count`` evenly spaced indices in [0, count), including the first and the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def run_forward(operations: Sequence[NodeOperations], x: Array) -> Array:
    for forward in lower_forward(operations):
        x = forward(x)
    return x


def run_backward(operations: Sequence[NodeOperations], dy: Array, input_requires_grad: bool = False) -> Array:
    """Backpropagate ``dy``. With ``input_requires_grad``, the result is the gradient of the network's input."""
    for param_grads, input_grad in lower_backward(operations, input_requires_grad=input_requires_grad):
        if param_grads:
            param_grads(dy)
        if input_grad:
            dy = input_grad(dy)
    return dy


def trace_layers(model: Model, data: Dataset, split: str = "train", *, gradients: bool = True) -> list[LayerTrace]:
    """Return a trace for each node of ``model``, from one batch of evenly spaced samples of ``split``.

    With ``gradients``, the loss is backpropagated to every layer that has parameters, including frozen layers.
    """
    [(features, targets)] = get_split_arrays(model, data, [split])
    if not features.sample_count:
        raise ValueError(f"The {split} split has no samples. Pass another split, such as split='train'.")
    indices = select_evenly(features.sample_count, get_backward_batch_size(model))
    nodes = copy_nodes(model)
    use_batch_statistics(nodes)
    parameterized_layers = {layer for layer in get_layers(nodes) if layer.param_shapes}
    operations = create_node_operations(nodes, parameterized_layers, model.dtype)
    traces = [LayerTrace(node.layer) for node in nodes]
    for trace, node in zip(traces, operations, strict=True):
        node.forward = partial(_record_output, trace, node.forward)
        if node.param_grads and node.layer is trace.layer:
            node.param_grads = partial(_record_param_grads, trace, node.param_grads, model.dtype)

    with np.errstate(all="ignore"):
        output = run_forward(operations, features.take(indices))
        if gradients:
            target = model.transform_targets(targets[indices]).to_numpy()
            dy = np.asarray(model.loss.grad(output, target), model.dtype)
            traces[-1].output_grad_norm = _compute_norm(dy)
            run_backward(operations, dy)
    for layer in get_layers(nodes):
        layer.clear_saved_tensors()
    return traces


def _sample_values(tensor: Array) -> Array:
    """Return a float64 sample of the elements. It is random, because a fixed stride could select a single unit."""
    if tensor.size <= MAX_RECORDED_VALUES:
        return tensor.astype(np.float64).ravel()
    indices = np.random.RandomState(0).randint(tensor.size, size=MAX_RECORDED_VALUES, dtype=np.int64)
    return tensor[np.unravel_index(indices, tensor.shape)].astype(np.float64)


def _compute_norm(tensor: Array) -> float:
    return float(np.linalg.norm(tensor.astype(np.float64).ravel()))


def _record_output(trace: LayerTrace, forward: Operation, x: Array) -> Array:
    y: Array = forward(x)
    trace.outputs = _sample_values(y)
    return y


def _record_param_grads(trace: LayerTrace, param_grads: Operation, dtype: np.dtype, dy: Array) -> None:
    """Allocate the gradients of one layer at a time, so that memory is bounded by the largest layer."""
    layer = trace.layer
    sizes = [math.prod(shape) for shape in layer.param_shapes.values()]
    flat_grads = np.zeros(sum(sizes), dtype)
    views = np.split(flat_grads, np.cumsum(sizes)[:-1])
    named_views = zip(layer.param_shapes.items(), views, strict=True)
    layer.bind_grads({name: view.reshape(shape) for (name, shape), view in named_views})
    param_grads(dy)
    layer.bind_grads({})
    trace.param_grads = _sample_values(flat_grads)
    trace.output_grad_norm = _compute_norm(dy)
