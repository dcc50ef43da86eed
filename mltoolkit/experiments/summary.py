"""A model's layers, output shapes and parameter counts, before training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.builder import build_model, get_network
from mltoolkit.engine.costs import count_elements
from mltoolkit.engine.settings import Settings
from mltoolkit.models.heads import find_heads
from mltoolkit.models.hidden_layers import tabulate_layers
from mltoolkit.models.model import Model
from mltoolkit.nn.axis_order import align_axes, find_first_order
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Shape
from mltoolkit.utils.byte_sizes import format_bytes
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_type


@dataclass(repr=False, eq=False)
class Summary:
    """``table`` has a row for each layer, indexed by name. Shapes are those of one sample."""

    table: pd.DataFrame
    input_shape: Shape
    parameter_count: int
    statistic_count: int  # the elements of running statistics, which are not parameters
    byte_count: int

    def _format_totals(self) -> str:
        totals = f"{self.parameter_count:,} parameters"
        if self.statistic_count:
            totals += f" and {self.statistic_count:,} running statistics"
        return f"Input shape {self.input_shape}; {totals}; {format_bytes(self.byte_count)}"

    def __repr__(self) -> str:
        table = self.table.to_string(formatters={"parameters": "{:,}".format})
        return f"{table}\n\n{self._format_totals()}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(formatters={"parameters": "{:,}".format}, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{self._format_totals()}</p></div>'


def _build_for_shape(model: Layer | Model, shape: Any) -> Graph:
    check_type("data", shape, (tuple, list), "mt.load_dataset('iris'), or one sample's shape: (4,)")
    if not shape:
        raise ValueError("The input shape needs at least one axis, as in (4,).")
    input_shape = tuple(check_int("Each size in the shape of one sample", size) for size in shape)
    network = get_network(model).copy()
    if any(head.units is None for head in find_heads(network)):
        raise ValueError(
            "The model's output size comes from the targets, since its last Dense() has no units. "
            "Pass a Dataset instead of a shape, or specify the units, as in Dense(10)."
        )
    order = None
    if len(input_shape) == 2:
        order = find_first_order(network.get_leaf_layers())
    align_axes(network, order)
    dtype: np.dtype = np.dtype(np.float32)
    if isinstance(model, Model):
        dtype = model.dtype
    network.build_and_infer_shape(input_shape, create_rng(0, "init"), dtype)
    return network


def summary(model: Layer | Model, data: Dataset | Shape | None = None) -> Summary:
    """Each layer's name, output shape and parameter count, and the totals, without training.

    ``data`` is a Dataset or the shape of one sample. A trained model needs neither.
    """
    if isinstance(data, Dataset):
        network = build_model(model, data, Settings.from_keywords({}), seed=0).network
    elif data is None and isinstance(model, Model):
        network = model.network
    else:
        network = _build_for_shape(model, data)
    table = tabulate_layers(network)
    return Summary(
        table=table,
        input_shape=network.input_shape or (),
        parameter_count=int(table["parameters"].sum()),
        statistic_count=sum(count_elements(layer.buffer_shapes) for layer in network.get_leaf_layers()),
        byte_count=sum(tensor.size * tensor.dtype.itemsize for tensor in network.weights().values()),
    )
