"""Arrange the weights of a convolution, or of a Dense layer on images, as images."""

import math

import numpy as np

from mltoolkit.models.model import Model
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import select_upstream
from mltoolkit.nn.quantization import read_float_weight
from mltoolkit.nn.reshape import Flatten
from mltoolkit.results.prediction_plots import IMAGE_LAYOUTS
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice


def find_filter_layers(model: Model) -> dict[str, tuple[Layer, bool]]:
    """Name → (layer, whether it reads the input's pixels), for each layer with filters. Convolutions come first."""
    nodes = model.get_nodes()
    convolutions: dict[str, tuple[Layer, bool]] = {}
    dense_layers: dict[str, tuple[Layer, bool]] = {}
    for index, (layer, _) in enumerate(nodes):
        for path, sublayer in layer.registered_sublayers.items():
            if isinstance(sublayer, Conv2d):
                convolutions.setdefault(f"{layer.name}.{path}", (sublayer, index == 0 and not convolutions))
        if not isinstance(layer, Conv2d | Dense):
            continue
        upstream_layers = [node.layer for node in select_upstream(nodes, index)[:-1]]
        if isinstance(layer, Conv2d):
            reads_pixels = not any(isinstance(each, Conv2d | Dense) for each in upstream_layers)
            convolutions.setdefault(layer.name, (layer, reads_pixels))
        elif model.inputs.layout in IMAGE_LAYOUTS and layer.input_shape == (math.prod(model.inputs.shape),):
            other_layers = [each for each in upstream_layers if not isinstance(each, Flatten | Dropout)]
            if not other_layers:
                dense_layers.setdefault(layer.name, (layer, True))
    return convolutions | dense_layers


def get_filters(model: Model, layer_name: str | None, max_count: int) -> tuple[Array, bool, str]:
    """Return the first ``max_count`` filters as (filters, channels, height, width), whether they are RGB, a title."""
    layers = find_filter_layers(model)
    if not layers:
        raise ValueError(
            "plot_filters requires a convolution, or a first Dense layer on images. For a table, try plot_saliency()."
        )
    if layer_name is None:
        layer_name = next(iter(layers))
    layer, reads_pixels = layers[check_choice("layer", layer_name, layers)]
    weight = read_float_weight(layer)
    if isinstance(layer, Dense):
        filters = weight.T.reshape(weight.shape[1], -1, *model.inputs.shape[-2:])
    elif isinstance(layer, Conv1d):
        filters = weight.transpose(3, 0, 2, 1)  # one image per filter: channels by time
    else:
        filters = weight.transpose(3, 2, 0, 1)
    is_rgb = reads_pixels and filters.shape[1] == 3 and not isinstance(layer, ConvTranspose2d)
    title = f"{layer_name}: {min(max_count, len(filters))} of {len(filters)} filters"
    return filters[:max_count].astype(np.float64), is_rgb, title
