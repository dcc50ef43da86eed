"""List a model's layers, read the output of one, and reuse the layers up to it."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.models.model_protocol import ModelProtocol
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.nodes import PREVIOUS_NODE, Node, run_inference, select_upstream
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice


def tabulate_layers(network: Graph) -> pd.DataFrame:
    rows = {
        layer.name: (repr(layer), layer.output_shape, sum(map(math.prod, layer.param_shapes.values())))
        for layer in network.get_leaf_layers()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["layer", "output", "parameters"])


def _select_nodes(network: Graph, name: str) -> list[Node]:
    """Return the nodes that compute the output of the layer ``name``."""
    check_choice("The layer's name", name, [layer.name for layer in network.get_leaf_layers()])
    nodes = network.get_nodes()
    indices = [index for index, node in enumerate(nodes) if node.layer.name == name]
    if len(indices) > 1:
        raise ValueError(
            f"Layer {name} is used {len(indices)} times, so it has several outputs. Name a layer after one of its uses."
        )
    return select_upstream(nodes, indices[0])


def compute_layer_output(model: ModelProtocol, x: Any, name: str) -> Array:
    nodes = _select_nodes(model.network, name)
    encoded = model.inputs.encode(x)
    model.inputs.warn_about_imputation(encoded)
    batches = model.transform_inputs(encoded).iter_batches(model.get_inference_batch_size(nodes))
    outputs = [run_inference(nodes, batch) for batch in batches]
    if not outputs:
        return np.empty((0, *nodes[-1].layer.output_shape), model.dtype)
    return np.concatenate(outputs, dtype=model.dtype)


def extract_backbone(network: Graph, name: str) -> Graph:
    nodes = _select_nodes(network, name)
    layers = [node.layer for node in nodes]
    if all(node.inputs == PREVIOUS_NODE for node in nodes):
        return Sequential(*layers).copy()
    connections = [[index + 1 + offset for offset in node.inputs] for index, node in enumerate(nodes)]
    return Graph.from_structure(layers, {"input_count": 1, "connections": connections}).copy()
