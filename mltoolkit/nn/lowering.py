"""Lower a list of nodes to the two lists of callables that a training step runs.

A straight run of nodes gives the layers' own bound methods. Only a branch adds operations: they pass values and
gradients through a table with a slot for each edge.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from mltoolkit.nn.automatic import enable_recording
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import PREVIOUS_NODE, Node, mark_downstream
from mltoolkit.nn.sublayers import compute_param_grads
from mltoolkit.nn.weight_sharing import RepeatedUse, compute_shared_grads
from mltoolkit.utils.arrays import Array

Operation = Callable[[Any], Any]
BackwardOperation = tuple[Operation | None, Operation | None]  # param_grads and input_grad; None if not needed
Edge = tuple[int, int]  # the index of a node, and of one of its inputs
Slots = dict[Edge, Array]


@dataclass
class NodeOperations:
    """The callables of one node. Optional features replace them before they are lowered."""

    layer: Layer
    inputs: tuple[int, ...]
    requires_grad: bool  # whether the backward pass reaches this node
    forward: Operation
    param_grads: Operation | None
    input_grad: Operation | None


def create_node_operations(
    nodes: Sequence[Node], trainable: Container[Layer], dtype: np.dtype, input_requires_grad: bool = False
) -> list[NodeOperations]:
    """A node computes ``input_grad`` only if a trainable layer is upstream of it."""
    requires_grad = mark_downstream(nodes, lambda layer: input_requires_grad or layer in trainable)
    operations = []
    repeated_uses: dict[Layer, list[RepeatedUse]] = {}
    for index, (layer, offsets) in enumerate(nodes):
        use = layer
        if layer in repeated_uses:
            use = RepeatedUse(layer)
            repeated_uses[layer].append(use)
        repeated_uses.setdefault(layer, [])
        node = NodeOperations(use, offsets, requires_grad[index], use.forward, None, None)
        if layer in trainable:
            node.param_grads = use.param_grads
        if input_requires_grad or any(index + offset >= 0 and requires_grad[index + offset] for offset in offsets):
            node.input_grad = use.input_grad
        if not layer.is_built_in():
            is_automatic = any(each.automatic_methods for each in layer.get_all_layers())
            is_inference = input_requires_grad and not layer.training  # Graph.forward also serves predictions
            if is_automatic and node.requires_grad and not is_inference:
                node.forward = enable_recording(node.forward)
            node.forward = cast_result(node.forward, dtype)
            node.input_grad = node.input_grad and cast_result(node.input_grad, dtype)
        operations.append(node)
    for node in operations:
        if node.layer in trainable and repeated_uses[node.layer]:
            node.param_grads = partial(compute_shared_grads, node.layer, repeated_uses[node.layer])
        elif node.layer in trainable and node.layer.registered_sublayers:
            node.param_grads = partial(compute_param_grads, node.layer)
    return operations


def cast_result(function: Callable[..., Any], dtype: np.dtype) -> Callable[..., Any]:
    """A user's method may return float64, which the float32 arrays of the other layers cannot take."""

    def call_and_cast(*arguments: Any) -> Any:
        result = function(*arguments)
        if result is None:
            raise TypeError(f"{getattr(function, '__qualname__', function)} returned None. Add a return statement.")
        if isinstance(result, tuple):
            return tuple(np.asarray(array, dtype) for array in result)
        return np.asarray(result, dtype)

    return call_and_cast


def sum_gradients(gradients: Sequence[Array]) -> Array:
    """The gradient of a value that has several consumers."""
    return reduce(add, gradients)


def lower_forward(nodes: Sequence[NodeOperations]) -> list[Operation]:
    slots: Slots = {}
    consumers = _find_consumers(nodes)
    operations: list[Operation] = []
    for index, node in enumerate(nodes):
        stored_edges = [edge for edge in consumers[index - 1] if nodes[edge[0]].inputs != PREVIOUS_NODE]
        if stored_edges:
            operations.append(partial(_store_value, slots, stored_edges))
        if node.inputs != PREVIOUS_NODE:
            operations.append(partial(_load_values, slots, _get_input_edges(index, node)))
        operations.append(node.forward)
    return operations


def lower_backward(
    nodes: Sequence[NodeOperations],
    combine: Callable[[Sequence[Array]], Array] = sum_gradients,
    input_requires_grad: bool = False,
) -> list[BackwardOperation]:
    """The operations from the last node to the first. ``combine`` sums the gradients at a branch."""
    slots: Slots = {}
    consumers = _find_consumers(nodes)

    def is_passed_directly(source: int) -> bool:
        return len(consumers[source]) == 1 and nodes[consumers[source][0][0]].inputs == PREVIOUS_NODE

    def requires_grad(source: int) -> bool:
        return input_requires_grad or (source >= 0 and nodes[source].requires_grad)

    operations: list[BackwardOperation] = []
    for index in filter(requires_grad, reversed(range(-1, len(nodes)))):
        if consumers[index] and not is_passed_directly(index):
            operations.append((None, partial(_load_gradients, slots, consumers[index], combine)))
        if index < 0:
            break
        node = nodes[index]
        operations.append((node.param_grads, node.input_grad))
        edges = [edge for edge in _get_input_edges(index, node) if requires_grad(index + node.inputs[edge[1]])]
        if edges and not is_passed_directly(index + node.inputs[0]):
            operations.append((None, partial(_store_gradients, slots, edges)))
    return operations


def _find_consumers(nodes: Sequence[NodeOperations]) -> dict[int, list[Edge]]:
    """For each node's index, and −1 for the input: the edges that read its value."""
    consumers = defaultdict(list)
    for index, node in enumerate(nodes):
        for input_index, offset in enumerate(node.inputs):
            consumers[index + offset].append((index, input_index))
    return consumers


def _get_input_edges(index: int, node: NodeOperations) -> list[Edge]:
    return [(index, input_index) for input_index in range(len(node.inputs))]


def _store_value(slots: Slots, edges: list[Edge], x: Array) -> Array:
    for edge in edges:
        slots[edge] = x
    return x


def _load_values(slots: Slots, edges: list[Edge], _: Any) -> Any:
    if len(edges) == 1:
        return slots.pop(edges[0])
    return tuple([slots.pop(edge) for edge in edges])


def _store_gradients(slots: Slots, edges: list[Edge], dx: Any) -> None:
    if not isinstance(dx, tuple):
        dx = (dx,)
    for edge in edges:
        slots[edge] = dx[edge[1]]


def _load_gradients(slots: Slots, edges: list[Edge], combine: Callable[[Sequence[Array]], Array], _: Any) -> Array:
    return combine([slots.pop(edge) for edge in edges])
