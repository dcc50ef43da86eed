"""The order of the time axis and the feature axis in a sample that has both.

Conv1d reads (C, L) and LSTM reads (T, F). ``get_input_order`` and ``get_output_order`` state the rule of one layer,
and ``align_axes`` inserts a ``SwapAxes`` wherever a layer would receive the other order.
An order of None means that the sample is no sequence: a vector, an image, or the output of an unknown operation.
"""

import itertools
from enum import Enum

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.activations import SwiGLU
from mltoolkit.nn.attention import ScaledDotProductAttention
from mltoolkit.nn.building import build_layer
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.convolution import Conv1d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Concatenate
from mltoolkit.nn.normalization import BatchNorm, InstanceNorm, LayerNorm
from mltoolkit.nn.pooling import AvgPool1d, GlobalAvgPool, MaxPool1d
from mltoolkit.nn.recurrent import RNN
from mltoolkit.nn.reshape import Flatten, Reshape, SwapAxes
from mltoolkit.nn.sublayers import find_children
from mltoolkit.utils.arrays import Shape

PROBE_SHAPE = (168, 264)  # of the sample that shows what a user's layer does with the axes; no usual layer width


class AxisOrder(Enum):
    TIME_FIRST = "NTF"
    CHANNELS_FIRST = "NCL"

    def get_opposite(self) -> "AxisOrder":
        if self is AxisOrder.TIME_FIRST:
            return AxisOrder.CHANNELS_FIRST
        return AxisOrder.TIME_FIRST


def get_input_order(layer: Layer) -> AxisOrder | None:
    """Return the order in which ``layer`` reads a sequence, or None if it takes either."""
    if isinstance(layer, GlobalAvgPool):
        return {True: AxisOrder.TIME_FIRST, None: AxisOrder.CHANNELS_FIRST, False: None}[layer.sequence]
    if isinstance(layer, Conv1d | MaxPool1d | AvgPool1d | BatchNorm | InstanceNorm):
        return AxisOrder.CHANNELS_FIRST
    if isinstance(layer, RNN | ScaledDotProductAttention | Positions | Dense | LayerNorm | SwiGLU):
        return AxisOrder.TIME_FIRST
    return next(map(get_input_order, _find_reading_sublayers(layer)), None)


def is_normalization(layer: Layer) -> bool:
    """Whether ``layer``, or each sublayer that reads its input, normalizes. That preserves the input's order."""
    readers = _find_reading_sublayers(layer) or [layer]
    return all(isinstance(reader, BatchNorm | InstanceNorm | LayerNorm) for reader in readers)


def get_output_order(layer: Layer, order: AxisOrder | None) -> AxisOrder | None:
    """Return the order that ``layer`` writes when its input has ``order``."""
    if isinstance(layer, Flatten | GlobalAvgPool):
        return None
    if isinstance(layer, RNN) and not layer.sequences:
        return None
    if isinstance(layer, Conv1d | MaxPool1d | AvgPool1d):
        return AxisOrder.CHANNELS_FIRST
    if isinstance(layer, Embedding | RNN | ScaledDotProductAttention | Positions):
        return AxisOrder.TIME_FIRST
    if order is None:
        return None
    if isinstance(layer, SwapAxes):
        return order.get_opposite()
    if layer.is_built_in():
        return order
    return _probe_output_order(layer, order)


def find_first_order(layers: list[Layer]) -> AxisOrder | None:
    """Return the order in which the first of ``layers`` that needs one, normalization aside, reads a sequence."""
    for layer in layers:
        order = get_input_order(layer)
        if order is not None and not is_normalization(layer):
            return order
        if get_output_order(layer, AxisOrder.TIME_FIRST) is not AxisOrder.TIME_FIRST:
            break
    return None


def _get_reshaped_order(layer: Reshape, later_layers: list[Layer]) -> AxisOrder | None:
    """The two axes that a ``Reshape`` creates mean what ``later_layers`` read them as."""
    if len(layer.shape) != 2:
        return None
    return find_first_order([leaf for later_layer in later_layers for leaf in later_layer.get_leaf_layers()])


def _build_probe(layer: Layer) -> Layer | None:
    """Build a copy of a user's layer on ``PROBE_SHAPE``."""
    probe = layer.copy()
    probe.input_shape = None
    try:
        build_layer(probe, PROBE_SHAPE, RandomState(0), np.float32)
    except Exception:  # the layer needs particular sizes; building it on the real shape reports any real error
        return None
    return probe


def _has_probe_order(shape: Shape) -> bool:
    """An axis that keeps its size and its index keeps its meaning."""
    return len(shape) == 2 and (shape[0] == PROBE_SHAPE[0] or shape[1] == PROBE_SHAPE[1])


def _probe_output_order(layer: Layer, order: AxisOrder) -> AxisOrder | None:
    probe = _build_probe(layer)
    if probe is None:
        return None
    if _has_probe_order(probe.output_shape):
        return order
    if probe.output_shape == PROBE_SHAPE[::-1]:
        return order.get_opposite()
    return None


def _find_reading_sublayers(layer: Layer) -> list[Layer]:
    """The sublayers that need one axis order, and that ``forward`` calls without transposing the layer's input.

    No ``SwapAxes`` can be inserted into a user's ``forward``, so raise ValueError if two sublayers disagree.
    """
    if layer.is_built_in() or not find_children(layer):
        return []
    probe = _build_probe(layer)
    if probe is None:
        return []
    sublayers = [sublayer for sublayer in probe.get_all_layers() if sublayer.is_built_in()]
    readers = [sublayer for sublayer in sublayers if get_input_order(sublayer) is not None]
    input_readers = [reader for reader in readers if _has_probe_order(reader.input_shape or ())]
    for first, second in itertools.permutations(readers, 2):
        reads_same_axes = first in input_readers and second in input_readers
        is_consecutive = first.output_shape == second.input_shape and len(set(first.output_shape)) == 2
        if (reads_same_axes or is_consecutive) and get_input_order(first) is not get_input_order(second):
            raise ValueError(
                f"{type(layer).__name__} passes one axis order to {first!r} and {second!r}, but one reads (T, F) and "
                "the other (C, L). Transpose between them in forward, or use mt.Sequential or mt.Graph, which do so."
            )
    return input_readers


def align_axes(container: Graph, order: AxisOrder | None) -> AxisOrder | None:
    """Insert ``SwapAxes`` layers into ``container``, whose input has ``order``. Return the order of its output."""
    if not isinstance(container, Sequential):
        return _align_graph(container, order)
    if not isinstance(container, Residual):
        container.layers, order = _align_layers(container.layers, order)
        return order
    _, body, keywords = container.get_structure()
    aligned_body, output_order = _align_branch(list(body), order)
    shortcut = keywords.get("shortcut")
    if shortcut is not None:
        aligned_shortcut, _ = _align_branch([shortcut], order)
        if len(aligned_shortcut) > 1:
            shortcut = Sequential(*aligned_shortcut)
    if len(aligned_body) > len(body) or shortcut is not keywords.get("shortcut"):
        container.layers = Residual(*aligned_body, shortcut=shortcut).layers
    return output_order


def _align_graph(graph: Graph, order: AxisOrder | None) -> AxisOrder | None:
    """Each layer's output keeps the order of its input, so that branches agree where they merge."""
    orders = [order] * graph.input_count
    for index, sources in enumerate(graph.get_connections()):
        layer = graph.layers[index]
        input_orders = {orders[source] for source in sources} - {None}
        order = next(iter(input_orders), None)
        if len(input_orders) > 1:
            raise ValueError(f'{layer!r} merges a time-first sequence with a channels-first one. Pass layout="NTF".')
        if isinstance(layer, Concatenate) and layer.axis is None and order is AxisOrder.CHANNELS_FIRST:
            graph.layers[index] = Concatenate(-2)
        elif not layer.has_multiple_inputs:
            aligned, order = _align_branch([layer], order)
            if len(aligned) > 1:
                graph.layers[index] = Sequential(*aligned)
        if isinstance(layer, Reshape):
            downstream_indices = {graph.input_count + index}
            for value_index, later_sources in enumerate(graph.get_connections(), graph.input_count):
                if downstream_indices.intersection(later_sources):
                    downstream_indices.add(value_index)
            later_layers = [graph.layers[value_index - graph.input_count] for value_index in sorted(downstream_indices)]
            order = _get_reshaped_order(layer, later_layers[1:])
        orders.append(order)
    return order


def _align_branch(layers: list[Layer], order: AxisOrder | None) -> tuple[list[Layer], AxisOrder | None]:
    """Align one branch of a Residual. It ends in its input's order, so that both summands have the same axes."""
    aligned, output_order = _align_layers(layers, order)
    is_built = all(layer.input_shape is not None for layer in Sequential(*layers).get_leaf_layers())
    if order is not None and output_order is order.get_opposite() and not is_built:
        _append_swap(aligned)
        return aligned, order
    return aligned, output_order


def _align_layers(layers: list[Layer], order: AxisOrder | None) -> tuple[list[Layer], AxisOrder | None]:
    aligned: list[Layer] = []
    for index, layer in enumerate(layers):
        if order is not None and _get_required_order(layer) is order.get_opposite():
            _append_swap(aligned)
            if is_normalization(layer):
                aligned += [layer, SwapAxes()]
                continue
            order = order.get_opposite()
        aligned.append(layer)
        if isinstance(layer, Graph):
            order = align_axes(layer, order)
            continue
        order = get_output_order(layer, order)
        if isinstance(layer, Reshape):
            order = _get_reshaped_order(layer, layers[index + 1 :])
    return aligned, order


def _get_required_order(layer: Layer) -> AxisOrder | None:
    """Return the input order of ``layer``, or of a container's first layer. A built layer keeps the axes it has."""
    if isinstance(layer, Graph) and not isinstance(layer, Sequential):
        return None
    first = layer.get_leaf_layers()[0]
    if first.input_shape is not None:
        return None
    return get_input_order(first)


def _append_swap(layers: list[Layer]) -> None:
    """Append a ``SwapAxes``. Two in succession cancel."""
    if len(layers) > 1 and isinstance(layers[-1], SwapAxes):
        layers.pop()
    else:
        layers.append(SwapAxes())
