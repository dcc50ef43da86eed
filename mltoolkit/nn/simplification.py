"""Rewrites of a node list that save time and change no result."""

from collections.abc import Container, Sequence

from mltoolkit.nn.activations import ReLU
from mltoolkit.nn.nodes import Node, find_cut_points
from mltoolkit.nn.pooling import GlobalMaxPool, MaxPool1d, MaxPool2d
from mltoolkit.nn.reshape import Flatten


def reorder_relu_maxpool(nodes: Sequence[Node], watched_names: Container[str] = ()) -> list[Node]:
    """max(relu(x)) = relu(max(x)), in value and in gradient. After pooling, the ReLU has fewer elements."""
    reordered = list(nodes)
    for index in range(len(nodes) - 1):
        relu = nodes[index].layer
        pooling = nodes[index + 1].layer
        if type(relu) is not ReLU or type(pooling) not in (MaxPool1d, MaxPool2d, GlobalMaxPool):
            continue
        if relu.name in watched_names or pooling.name in watched_names:
            continue
        consumers = [other for other in range(index + 1, len(nodes)) if index - other in nodes[other].inputs]
        if consumers == [index + 1]:
            reordered[index] = Node(pooling, nodes[index].inputs)
            reordered[index + 1] = Node(relu)
    return reordered


def drop_leading_flatten(nodes: Sequence[Node], watched_names: Container[str] = ()) -> list[Node]:
    """The samples of a table are flat already."""
    first = nodes[0].layer
    is_identity = type(first) is Flatten and len(first.input_shape or ()) == 1
    if is_identity and first.name not in watched_names and 1 in find_cut_points(nodes):
        return list(nodes[1:])
    return list(nodes)
