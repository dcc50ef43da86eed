"""Match the columns that a graph's inputs name with the features of a dataset."""

from mltoolkit.data.columns import find_column
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.merge import SelectColumns


def resolve_input_columns(network: Graph, data: Dataset) -> None:
    """Set the ``indices`` of each SelectColumns layer. Integers count the columns of ``data``'s ``x``."""
    nodes = network.get_nodes()
    for index, (layer, offsets) in enumerate(nodes):
        source_index = index + offsets[0]
        if isinstance(layer, Embedding) and source_index >= 0 and isinstance(nodes[source_index].layer, SelectColumns):
            raise ValueError(
                "An Embedding needs unscaled ids, and Input(columns=...) gives scaled or one-hot features. "
                'Give the column the role "category" and use Dense, which is an embedding of its one-hot values.'
            )
        if not isinstance(layer, SelectColumns):
            continue
        if source_index >= 0 or len(data.inputs.shape) != 1:
            raise ValueError(f"Input(columns={layer.columns}) must read a table directly, with no layer before it.")
        feature_indices = _get_feature_indices(data.inputs)
        names = list(data.roles or feature_indices)
        indices: list[int] = []
        for column in layer.columns:
            name = find_column(names, column, "Input(columns=)")
            if name not in feature_indices:
                raise ValueError(
                    f"Input(columns=) names {name!r}, which the dataset ignores ({data.roles[name][1]}). "
                    f'Remove it, or pass roles={{{name!r}: "number"}} to the Dataset.'
                )
            indices += feature_indices[name]
        layer.indices = indices


def _get_feature_indices(inputs: FeaturePreprocessor) -> dict[str, range]:
    """Column name → its indices in the network's input, which has the numbers first and then the one-hot values."""
    names = inputs.columns or [str(index) for index in range(inputs.shape[0])]
    sizes = {name: 1 for name in names if name not in inputs.categories}
    sizes |= {name: len(values) for name, values in inputs.categories.items()}
    indices = {}
    start = 0
    for name, size in sizes.items():
        indices[name] = range(start, start + size)
        start += size
    return indices
