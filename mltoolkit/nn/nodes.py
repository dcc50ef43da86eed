"""A network as a flat list of nodes in topological order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array

T = TypeVar("T")
PREVIOUS_NODE = (-1,)


class Node(NamedTuple):
    """One use of a layer.

    ``inputs`` are offsets in the list: −1 is the previous node's output. The network's input precedes the first node.
    A slice of the list is therefore a network too, if no input refers past its start.
    """

    layer: Layer
    inputs: tuple[int, ...] = PREVIOUS_NODE


def get_layers(nodes: Sequence[Node]) -> list[Layer]:
    """The layers of ``nodes``, each once."""
    return list(dict.fromkeys(node.layer for node in nodes))


def propagate(nodes: Sequence[Node], value: T, apply: Callable[[Layer, Any], T]) -> T:
    """Pass ``value`` through the nodes, with ``apply(layer, input)`` in place of each layer's ``forward``.

    A layer with multiple inputs gets a tuple. Each value is released after its last use.
    """
    branching_nodes = [(index, node) for index, node in enumerate(nodes) if node.inputs != PREVIOUS_NODE]
    last_uses = {index + offset: index for index, node in branching_nodes for offset in node.inputs}
    stored_values = {}  # those that a branching node has yet to read
    for index, (layer, offsets) in enumerate(nodes):
        if index - 1 in last_uses:
            stored_values[index - 1] = value
        if offsets == PREVIOUS_NODE:
            value = apply(layer, value)
            continue
        inputs = tuple([stored_values[index + offset] for offset in offsets])
        for offset in set(offsets):
            if last_uses[index + offset] == index:
                del stored_values[index + offset]
        if layer.has_multiple_inputs:
            value = apply(layer, inputs)
        else:
            value = apply(layer, inputs[0])
    return value


def run_inference(nodes: Sequence[Node], x: Array) -> Array:
    """Run the nodes as at prediction time."""
    return propagate(nodes, x, lambda layer, value: layer.run_inference(value))


def mark_downstream(nodes: Sequence[Node], predicate: Callable[[Layer], bool]) -> list[bool]:
    """For each node, whether ``predicate`` holds for its layer or for a layer that it depends on."""
    marks: list[bool] = []
    for index, (layer, offsets) in enumerate(nodes):
        has_marked_input = any(index + offset >= 0 and marks[index + offset] for offset in offsets)
        marks.append(has_marked_input or predicate(layer))
    return marks


def mark_upstream(nodes: Sequence[Node], is_selected: Sequence[bool]) -> list[bool]:
    """For each node, whether a selected node depends on it."""
    marks = [False] * len(nodes)
    for index in reversed(range(len(nodes))):
        if marks[index] or is_selected[index]:
            for offset in nodes[index].inputs:
                if index + offset >= 0:
                    marks[index + offset] = True
    return marks


def find_cut_points(nodes: Sequence[Node]) -> list[int]:
    """The indices i, ascending, for which ``nodes[i:]`` reads nothing but the output of ``nodes[:i]``."""
    cut_points = [len(nodes)]
    earliest_source = len(nodes)
    for index in reversed(range(len(nodes))):
        earliest_source = min(earliest_source, index + min(nodes[index].inputs))
        if earliest_source >= index - 1:
            cut_points.append(index)
    return cut_points[::-1]


def select_upstream(nodes: Sequence[Node], output_index: int) -> list[Node]:
    """The network that computes only the output of ``nodes[output_index]``."""
    is_needed = mark_upstream(nodes, [index == output_index for index in range(len(nodes))])
    new_indices = {-1: -1}
    selected: list[Node] = []
    for index, (layer, offsets) in enumerate(nodes):
        if is_needed[index] or index == output_index:
            new_indices[index] = len(selected)
            selected.append(Node(layer, tuple(new_indices[index + offset] - len(selected) for offset in offsets)))
    return selected
