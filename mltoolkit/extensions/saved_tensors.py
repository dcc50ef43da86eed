"""Release the tensors that ``forward`` saves, where no gradient of the trainable selection reads them.

The gradients stay bitwise the same. A step in which every parameter trains is not modified.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.nn.activations import ReLU
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lowering import Operation
from mltoolkit.nn.nodes import Node, mark_downstream
from mltoolkit.nn.normalization import BatchNorm
from mltoolkit.nn.piecewise_activations import ReLU6
from mltoolkit.nn.quantization import QUANTIZED_CLASSES
from mltoolkit.nn.weight_sharing import RepeatedUse
from mltoolkit.training.step import StepBuilder
from mltoolkit.utils.arrays import Array, Shape

ReleaseFunction = Callable[[Any], None]  # called with a layer, after its forward

#: Layer class → the saved attribute that only the gradient of its weight reads. A subclass may read it elsewhere.
WEIGHT_GRAD_ATTRIBUTES: dict[type, str] = {
    Dense: "x",
    RelativeWidthDense: "x",
    Conv1d: "unfolded",
    Conv2d: "unfolded",
    DepthwiseConv2d: "unfolded",
    PointwiseConv2d: "unfolded",
    ConvTranspose2d: "x",
}
WEIGHT_GRAD_ATTRIBUTES |= {cls: WEIGHT_GRAD_ATTRIBUTES[float_class] for float_class, cls in QUANTIZED_CLASSES.items()}


def select_release_functions(
    nodes: Sequence[Node],
    trainable: Mapping[Layer, Mapping[str, Shape]],
    is_training: Callable[[Layer], bool],
    is_skipping: bool,
) -> list[ReleaseFunction | None]:
    """Return the function that releases each node's unused tensors, or None for a node that keeps all of them."""
    functions: list[ReleaseFunction | None] = [None] * len(nodes)
    if all(trainable.get(node.layer, {}) == node.layer.param_shapes for node in nodes):
        return functions

    retained_outputs = set()  # the indices of the nodes whose output a later layer retains
    for index, (layer, offsets) in enumerate(nodes):
        has_trainable_matrix = any(len(shape) > 1 for shape in trainable.get(layer, {}).values())
        if has_trainable_matrix or (is_skipping and layer in trainable):  # the decision to skip reads the input
            retained_outputs.add(index + offsets[0])

    requires_grad = mark_downstream(nodes, trainable.__contains__)
    for index, (layer, offsets) in enumerate(nodes):
        is_weight_frozen = "weight" not in trainable.get(layer, {})
        is_input_retained = index + offsets[0] in retained_outputs
        if not requires_grad[index]:
            functions[index] = Layer.clear_saved_tensors
        elif type(layer) in WEIGHT_GRAD_ATTRIBUTES and is_weight_frozen:
            if not (is_input_retained and isinstance(layer, Dense)):
                functions[index] = _release_input
        elif type(layer) is BatchNorm and is_weight_frozen and not is_training(layer):
            functions[index] = _release_normalized_input
        elif type(layer) is ReLU and index not in retained_outputs:
            functions[index] = _replace_relu_output
        elif type(layer) is ReLU6 and index not in retained_outputs:
            functions[index] = _replace_relu6_output
    return functions


def attach_release_functions(builder: StepBuilder, functions: Sequence[ReleaseFunction | None]) -> None:
    """Call each function after the ``forward`` of its node."""
    for node, release in zip(builder.nodes, functions, strict=True):
        if release is None:
            continue
        node.forward = partial(_forward_and_release, node.layer, node.forward, release)
        if release is _release_normalized_input and node.input_grad:
            node.input_grad = partial(_compute_batch_norm_input_grad, node.layer, node.input_grad)


def _get_active_layer(layer: Layer) -> Any:
    """Return the object that holds the saved tensors of this use of a layer."""
    if isinstance(layer, RepeatedUse):
        return layer.active_copy
    return layer


def _forward_and_release(layer: Layer, forward: Operation, release: ReleaseFunction, x: Any) -> Any:
    y = forward(x)
    release(_get_active_layer(layer))
    return y


def _release_input(layer: Layer) -> None:
    delattr(layer, WEIGHT_GRAD_ATTRIBUTES[type(layer)])


def _replace_relu_output(layer: ReLU) -> None:
    """``input_grad`` evaluates y > 0, which has the same value for this Boolean mask as for y."""
    layer.y = layer.y > 0


def _replace_relu6_output(layer: ReLU6) -> None:
    """``input_grad`` evaluates 0 < y < 6, which has the same value for this Boolean mask as for y."""
    layer.y = (layer.y > 0) & (layer.y < 6)


def _release_normalized_input(layer: Any) -> None:
    """With running statistics, dx = γ·dy / σ does not depend on x̂. It only takes the memory layout of x̂."""
    strides = layer.x_hat.strides
    layer.axis_order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    del layer.x_hat


def _compute_batch_norm_input_grad(layer: Layer, input_grad: Operation, dy: Array) -> Any:
    """Call ``input_grad`` with an uninitialized x̂ of the original layout, which determines later summation orders."""
    batch_norm = _get_active_layer(layer)
    axis_order = batch_norm.axis_order
    contiguous = np.empty([dy.shape[axis] for axis in axis_order], dy.dtype)
    batch_norm.x_hat = contiguous.transpose(np.argsort(axis_order))
    dx = input_grad(dy)
    vars(batch_norm).pop("x_hat", None)
    return dx
