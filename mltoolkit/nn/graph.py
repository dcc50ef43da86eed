"""A network whose layers form a directed acyclic graph."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import DTypeLike

from mltoolkit.nn.building import build_layer
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lowering import create_node_operations, lower_backward, lower_forward
from mltoolkit.nn.merge import Concatenate, SelectColumns
from mltoolkit.nn.nodes import Node, get_layers, propagate
from mltoolkit.nn.symbols import Input, Symbol, sort_topologically
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.byte_sizes import check_available_memory
from mltoolkit.utils.foreign_names import FOREIGN_METHODS
from mltoolkit.utils.validation import check_type


class Graph(Layer):
    """A model with branches, built by calling layers on ``Input()`` and on each other's outputs::

        inputs = mt.Input()
        hidden = mt.ReLU()(mt.Dense(32)(inputs))
        model = mt.Graph(inputs, mt.Dense()(mt.Concatenate()(inputs, hidden)))

    ``inputs`` and ``outputs`` may be lists. Several outputs are concatenated, in the order of the targets.
    A layer that is called twice shares its weights between the two uses.
    """

    stackable = True
    input_count = 1
    layers: list[Layer]  # in topological order; they may be containers

    def __init__(self, inputs: Input | Sequence[Input], outputs: Symbol | Sequence[Symbol]) -> None:
        input_symbols = _check_symbols("Graph's inputs", inputs, Input, "mt.Input()")
        output_symbols = _check_symbols("Graph's outputs", outputs, Symbol, "mt.Dense()(hidden)")
        output = output_symbols[0]
        if len(output_symbols) > 1:
            output = Concatenate()(*output_symbols)
        symbols = sort_topologically(output)
        if Counter(input_symbols) != Counter(symbol for symbol in symbols if isinstance(symbol, Input)):
            raise ValueError("Graph's inputs must list each Input that its outputs depend on, once, and no other.")
        if isinstance(output, Input):
            raise ValueError("Graph's output is its input. Call a layer on it, as in mt.Dense()(inputs).")

        self.input_count = len(input_symbols)
        self.layers = []
        self._connections: list[tuple[int, ...]] = []
        value_indices = {symbol: index for index, symbol in enumerate(input_symbols)}
        for symbol in symbols:
            if not isinstance(symbol, Input):
                value_indices[symbol] = self._append(symbol.layer, [value_indices[source] for source in symbol.inputs])
            elif symbol.columns is not None:
                value_indices[symbol] = self._append(SelectColumns(symbol.columns), [value_indices[symbol]])
        if type(self) is Graph:
            self._init_args = ((), {})  # the symbols are no longer needed

    def _append(self, layer: Layer, sources: Sequence[int]) -> int:
        """Add ``layer``, and return the index of its output."""
        value_count = self.input_count + len(self.layers)
        if not sources or not all(0 <= source < value_count for source in sources):
            raise ValueError(f"{layer!r} reads the values {list(sources)}, and only {value_count} precede it.")
        if layer.has_multiple_inputs and len(sources) < 2:
            raise ValueError(f"{layer!r} combines two or more inputs, as in {layer!r}(first, second); got one.")
        input_count = 1
        if isinstance(layer, Graph):
            input_count = layer.input_count
        if not layer.has_multiple_inputs and len(sources) not in (1, input_count):
            raise ValueError(
                f"{layer!r} takes {input_count} input, and got {len(sources)}. "
                "Combine them with mt.Concatenate(), mt.Add() or mt.Multiply()."
            )
        self.layers.append(layer)
        self._connections.append(tuple(sources))
        return value_count

    # Structure

    if not TYPE_CHECKING:  # a type checker would accept every attribute

        def __getattr__(self, name: str) -> NoReturn:
            advice = FOREIGN_METHODS.get(name, "")
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}. {advice}".rstrip())

    def get_connections(self) -> list[tuple[int, ...]]:
        """For each of ``layers``, the values that it reads. The inputs are counted first, then the layers' outputs."""
        return self._connections[: len(self.layers)]

    def get_structure(self) -> tuple[type, tuple[Layer, ...], dict[str, Any]]:
        """The plain container that this is, with its arguments. A file stores that, whatever the subclass."""
        connections = [list(sources) for sources in self.get_connections()]
        return Graph, tuple(self.layers), {"input_count": self.input_count, "connections": connections}

    @classmethod
    def from_structure(cls, layers: Sequence[Layer], keywords: dict[str, Any]) -> Self:
        """The inverse of ``get_structure``."""
        graph = cls.__new__(cls)
        graph.input_count = keywords["input_count"]
        graph.layers = []
        graph._connections = []
        for layer, sources in zip(layers, keywords["connections"], strict=True):
            graph._append(layer, sources)
        return graph

    def get_config(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if type(self) is Graph:
            return tuple(self.layers), {}
        container_class, layers, keywords = self.get_structure()
        if type(self) is container_class:
            return layers, keywords
        return super().get_config()

    def get_nodes(self) -> list[Node]:
        """The network as one flat list, so that the engine needs to know nothing about containers."""
        nodes: list[Node] = []
        self._append_nodes(nodes, [-1])
        return nodes

    def _append_nodes(self, nodes: list[Node], input_indices: list[int]) -> None:
        node_indices = input_indices * (self.input_count // len(input_indices))  # one value may feed all inputs
        for layer, sources in zip(self.layers, self.get_connections(), strict=True):
            source_indices = [node_indices[source] for source in sources]
            if isinstance(layer, Graph):
                layer._append_nodes(nodes, source_indices)
            else:
                nodes.append(Node(layer, tuple([index - len(nodes) for index in source_indices])))
            node_indices.append(len(nodes) - 1)

    def _iter_leaf_slots(self) -> Iterator[tuple[list[Layer], int]]:
        """For each node, the list that holds its layer and the index in it."""
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Graph):
                yield from layer._iter_leaf_slots()
            else:
                yield self.layers, index

    def get_leaf_layers(self) -> list[Layer]:
        return list(dict.fromkeys([leaf for layer in self.layers for leaf in layer.get_leaf_layers()]))

    def weights(self) -> dict[str, Array]:
        """``"<layer>.<tensor>"`` → array, in layer order. Empty until the model is built."""
        return {
            f"{layer.name}.{name}": tensor
            for layer in self.get_leaf_layers()
            for name, tensor in layer.get_tensors().items()
        }

    # Building

    def build_and_infer_shape(self, shape: Shape, rng: RandomState, dtype: DTypeLike) -> Shape:
        """Name the layers (dense1, relu1, dense2, ...), build each on its input, and return the output shape."""
        slots = self._iter_leaf_slots()
        built_layers: set[Layer] = set()
        name_counts: Counter[str] = Counter()
        allocated_bytes = 0

        def build_node(layer: Layer, input_shape: Any) -> Shape:
            nonlocal allocated_bytes
            container_layers, index = next(slots)
            if layer in built_layers and not layer.get_tensors():  # it has no weights to share
                layer = container_layers[index] = layer.copy()
            if layer in built_layers:
                return _build_repeated_use(layer, input_shape, rng, dtype)
            built_layers.add(layer)
            layer.name = _create_name(layer, name_counts)
            is_new = layer.input_shape is None
            output_shape = _build_or_explain(layer, input_shape, rng, dtype)
            if is_new:
                tensors = layer.get_tensors().values()
                allocated_bytes += sum(tensor.nbytes for tensor in tensors if isinstance(tensor, np.ndarray))
                description = f"The model, up to {layer.name},"
                check_available_memory(2 * allocated_bytes, description, "Use fewer or smaller layers.")
            return output_shape

        self.input_shape = shape
        self.output_shape = propagate(self.get_nodes(), shape, build_node)
        _check_sublayers_are_distinct(self.get_leaf_layers())
        return self.output_shape

    # As a layer. Training lowers the nodes itself, and calls none of these.

    def forward(self, x: Array) -> Array:
        nodes = self.get_nodes()
        self.node_operations = create_node_operations(nodes, set(get_layers(nodes)), x.dtype, input_requires_grad=True)
        for operation in lower_forward(self.node_operations):
            x = operation(x)
        return x

    def backpropagate(self, dy: Array, compute_param_grads: bool) -> Array:
        for param_grads, input_grad in lower_backward(self.node_operations, input_requires_grad=True):
            if param_grads and compute_param_grads:
                param_grads(dy)
            if input_grad:
                dy = input_grad(dy)
        return dy

    def input_grad(self, dy: Array) -> Array:
        return self.backpropagate(dy, compute_param_grads=False)

    def param_grads(self, dy: Array) -> None:
        self.backpropagate(dy, compute_param_grads=True)

    # Copies

    def _map_leaves(self, transform: Callable[[Layer], Layer], results: dict[Layer, Layer]) -> Self:
        """A copy with ``transform(layer)`` for each leaf. A layer that occurs twice is transformed once."""
        container = copy.copy(self)
        vars(container).pop("node_operations", None)
        container.layers = []
        for layer in self.layers:
            if isinstance(layer, Graph):
                container.layers.append(layer._map_leaves(transform, results))
                continue
            if layer not in results:
                results[layer] = transform(layer)
            container.layers.append(results[layer])
        if self.get_structure()[0] is type(self):
            container._init_args = ((), {})  # it would keep the old layers alive
        return container

    def copy(self, memo: dict[int, Any] | None = None) -> Self:
        shared_memo = memo or {}
        return self._map_leaves(lambda layer: layer.copy(shared_memo), {})

    def with_weights(self, weights: Mapping[str, Array]) -> Self:
        return self._map_leaves(lambda layer: layer.with_weights(weights), {})


def _check_symbols(name: str, value: Any, symbol_class: type, example: str) -> list[Symbol]:
    symbols = [value]
    if isinstance(value, list | tuple) and value:
        symbols = list(value)
    for symbol in symbols:
        check_type(name, symbol, symbol_class, example)
    return symbols


def _create_name(layer: Layer, name_counts: Counter[str]) -> str:
    """The names of weights in saved files start with this, so a class that is renamed sets ``name_prefix``."""
    prefix = vars(type(layer)).get("name_prefix", type(layer).__name__.lower())
    name_counts[prefix] += 1
    if any(character.isdigit() for character in prefix):
        return f"{prefix}_{name_counts[prefix]}"
    return f"{prefix}{name_counts[prefix]}"


def _build_or_explain(layer: Layer, shape: Any, rng: RandomState, dtype: DTypeLike, advice: str = "") -> Shape:
    try:
        return build_layer(layer, shape, rng, dtype)
    except ValueError as error:
        raise ValueError(f"Layer {layer.name}, {layer!r}, does not fit here: {error}{advice}") from error


def _build_repeated_use(layer: Layer, shape: Any, rng: RandomState, dtype: DTypeLike) -> Shape:
    layer.supports_batch_merging = False
    layer.supports_partial_units = False
    advice = " The same object is used twice, so its weights are shared. For separate weights, create a new layer."
    return _build_or_explain(layer, shape, rng, dtype, advice)


def _check_sublayers_are_distinct(layers: list[Layer]) -> None:
    known_layers = set(layers)
    pending = [(layer.name, layer) for layer in layers if layer.registered_sublayers]
    while pending:
        parent_path, parent = pending.pop()
        for path, sublayer in parent.registered_sublayers.items():
            if sublayer in known_layers:
                raise ValueError(
                    f"{parent_path}.{path} is used twice in the model. A sublayer belongs to one layer: "
                    "create a new one, or share weights by calling one layer twice in mt.Graph."
                )
            known_layers.add(sublayer)
            pending.append((f"{parent_path}.{path}", sublayer))
