"""Determine what the axes of the input mean for a new network."""

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.layouts import to_channels_first
from mltoolkit.data.scaler import Scaler
from mltoolkit.nn.axis_order import AxisOrder, align_axes, get_input_order, get_output_order, is_normalization
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.graph import Graph


def resolve_input_layout(network: Graph, data: Dataset) -> FeaturePreprocessor:
    """Return the preprocessing of ``data`` in the layout that ``network`` reads, and align the network's axes.

    ``network`` is modified: see ``align_axes``.
    """
    inputs = data.inputs
    if isinstance(network.get_leaf_layers()[0], Embedding) and inputs.layout == "NF" and not inputs.categories:
        inputs = inputs.copy_with(layout="tokens")
    first_axis_count = next((layer.input_ndim for layer in network.get_leaf_layers() if layer.input_ndim), None)
    if inputs.layout == "grid" and first_axis_count == 3:
        inputs = inputs.copy_with(layout="NHW")

    order = None
    if inputs.layout in ("NTF", "NCL", "grid"):
        order = _infer_input_order(network, data)
    if order is not None and order.value != inputs.layout and data.requested_layout is None:
        scaler = Scaler.fit(to_channels_first(data.encoded, order.value), data.train.rows, data.scale)
        inputs = inputs.copy_with(layout=order.value, scaler=scaler)
    align_axes(network, order)
    return inputs


def _infer_input_order(network: Graph, data: Dataset) -> AxisOrder | None:
    """Return the order that ``layout=`` gives, or else the one that the first layer with an order reads.

    If that layer reads channels first, a shape such as (100, 3) still counts as a sequence of 100 steps.
    """
    layout = data.inputs.layout
    shape_order = None
    if layout != "grid":
        shape_order = AxisOrder(layout)
        if data.requested_layout is not None:
            return shape_order

    order: AxisOrder | None = AxisOrder.TIME_FIRST  # what each layer receives if the input is time first
    for layer in network.get_leaf_layers():
        input_order = get_input_order(layer)
        if input_order is not None and not is_normalization(layer):
            if input_order is order:
                return AxisOrder.TIME_FIRST
            if input_order is AxisOrder.TIME_FIRST or layer.input_shape is not None:
                return AxisOrder.CHANNELS_FIRST
            channel_count, length = data.inputs.raw_shape
            if layout == "grid" and data.requested_layout is None and channel_count > 2 * length:
                raise ValueError(
                    f"{layer!r} would read samples shaped {data.inputs.raw_shape} as {channel_count} channels of "
                    f'length {length}. Pass layout="NCL" to the Dataset if they are, or layout="NTF" if time is first.'
                )
            return shape_order or AxisOrder.CHANNELS_FIRST
        order = get_output_order(layer, order)
        if order is None:
            break
    return shape_order
