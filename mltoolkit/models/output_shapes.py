"""Connect a network whose output is an image or a sequence to a loss, which reads one row for each sample."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import RandomState

from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.targets import Targets, TargetScaler
from mltoolkit.nn.activations import Softmax
from mltoolkit.nn.axis_order import AxisOrder, get_input_order, get_output_order, is_normalization
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import PREVIOUS_NODE, Node
from mltoolkit.nn.reshape import Flatten, Reshape, SwapAxes
from mltoolkit.utils.arrays import Shape

REARRANGING_LAYERS = (Flatten, Reshape, SwapAxes)


def get_target_shape(targets: Targets) -> TargetShape | None:
    """The shape of a target that has several values and is not a class, or else None."""
    if isinstance(targets, MultiLabelEncoder):
        return targets.target_shape
    if isinstance(targets, TargetScaler) and targets.output_dim > 1:
        return targets.target_shape or TargetShape((targets.output_dim,), "NF")
    return None


def count_head_steps(network: Graph, head: Dense, input_shape: Shape) -> int:
    """The number of time steps to which ``head``, which has no size yet, is applied. It is 1 for flat inputs."""
    index = network.get_leaf_layers().index(head)
    probe = network.copy()
    probe_head = probe.get_leaf_layers()[index]
    assert isinstance(probe_head, Dense)
    probe_head.units = 1
    try:
        probe.build_and_infer_shape(input_shape, RandomState(0), np.dtype(np.float32))
    except ValueError:  # a later layer needs the full size, or the network has an error that its own build reports
        return 1
    return math.prod(probe_head.output_shape)


def append_output_layers(network: Graph, targets: Targets, outputs_per_target: int) -> Graph | None:
    """Return the built ``network`` with the layers that bring its output into the loss's shape, or None if it has it.

    An output that does not match the target is left unchanged, for ``check_output_shape`` to report.
    """
    if len(network.output_shape) < 2 or isinstance(network.get_nodes()[-1].layer, Softmax):
        return None
    layers: list[Layer] = []
    target_shape = get_target_shape(targets)
    if isinstance(targets, StepLabelEncoder):
        if _is_transposed(network, TargetShape((targets.step_count, targets.output_dim), "NTF")):
            layers = [SwapAxes()]
    elif target_shape is not None:
        layers = _get_flattening_layers(network, target_shape, outputs_per_target)
    if not layers:
        return None
    if type(network) is not Sequential:
        extended = Sequential(network, *layers)
    else:
        extended = Sequential(*network.layers, *layers)
    extended.name = network.name
    return extended


def _get_flattening_layers(network: Graph, target_shape: TargetShape, outputs_per_target: int) -> list[Layer]:
    shape = target_shape.network_shape
    if len(shape) == 1:
        target_shape = TargetShape((shape[0], outputs_per_target), "NTF")
    elif outputs_per_target > 1:  # the outputs of one target must be adjacent
        if len(shape) > 2 or target_shape.layout == "NCL":
            return []
        target_shape = replace(target_shape, shape=(shape[0], shape[1] * outputs_per_target))
    if _is_transposed(network, target_shape):
        return [SwapAxes(), Flatten()]
    if _remove_unit_axes(network.output_shape) == _remove_unit_axes(target_shape.network_shape):
        return [Flatten()]
    return []


def _remove_unit_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _is_transposed(network: Graph, target_shape: TargetShape) -> bool:
    """Whether the output is (K, T) for a target (T, K), or the reverse. If K = T, the layers determine the order."""
    if len(target_shape.shape) != 2 or network.output_shape != target_shape.shape[::-1]:
        return False
    if network.output_shape != target_shape.shape:
        return True
    order = None
    for layer in network.get_leaf_layers():
        if not is_normalization(layer):
            order = get_input_order(layer) or order
        order = get_output_order(layer, order)
    return order is not None and target_shape.layout in ("NTF", "NCL") and order is not AxisOrder(target_shape.layout)


def has_value_per_step(network: Graph) -> bool:
    """Whether the network ends by flattening a sequence, so that one layer computes the outputs of all steps."""
    layer = network.get_nodes()[-1].layer
    return isinstance(layer, Flatten) and len(layer.input_shape or ()) == 2


def find_output_index(nodes: Sequence[Node]) -> int:
    """The index of the node that computes the output's values. Later nodes only rearrange them."""
    index = len(nodes) - 1
    while index > 0 and type(nodes[index].layer) in REARRANGING_LAYERS and nodes[index].inputs == PREVIOUS_NODE:
        index -= 1
    if isinstance(nodes[index].layer, Softmax):  # its axis is not the last one after a rearrangement
        return len(nodes) - 1
    return index
