"""Graphs with a fixed pattern of connections."""

from collections.abc import Sequence
from typing import Any, Self

from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Add
from mltoolkit.utils.validation import check_type


class Sequential(Graph):
    """Layers applied one after another. Their input sizes come from the data."""

    stackable = True

    def __init__(self, *layers: Layer) -> None:
        if not layers:
            raise ValueError("Sequential needs layers, as in Sequential(Dense(32), ReLU(), Dense()).")
        if isinstance(layers[0], list):
            raise TypeError("Sequential takes layers one by one. Unpack the list: Sequential(*layers).")
        for number, layer in enumerate(layers, 1):
            check_type(f"Sequential's item {number}", layer, Layer, "Dense(32), ReLU() or run.model.network")
            if layer.has_multiple_inputs:
                raise ValueError(f"{layer!r} has several inputs, and a Sequential has one path. Use mt.Graph.")
        self.layers = list(layers)

    def get_connections(self) -> list[tuple[int, ...]]:
        return [(index,) for index in range(len(self.layers))]

    def get_structure(self) -> tuple[type, tuple[Layer, ...], dict[str, Any]]:
        return Sequential, tuple(self.layers), {}

    @classmethod
    def from_structure(cls, layers: Sequence[Layer], keywords: dict[str, Any]) -> Self:
        return cls(*layers, **keywords)


class Residual(Sequential):
    """y = layers(x) + x, or + shortcut(x) where the layers change the shape (He et al. 2016)"""

    stackable = True

    def __init__(self, *layers: Layer, shortcut: Layer | None = None) -> None:
        super().__init__(*layers)
        self.has_shortcut = shortcut is not None
        if shortcut is not None:
            check_type("shortcut", shortcut, Layer, "Dense(32)")
            self.layers.append(shortcut)
        self.layers.append(Add())

    def _count_body_layers(self) -> int:
        return len(self.layers) - self.has_shortcut - 1

    def get_connections(self) -> list[tuple[int, ...]]:
        body_output = self._count_body_layers()
        body: list[tuple[int, ...]] = [(index,) for index in range(body_output)]
        if self.has_shortcut:
            return [*body, (0,), (body_output, body_output + 1)]
        return [*body, (body_output, 0)]

    def get_structure(self) -> tuple[type, tuple[Layer, ...], dict[str, Any]]:
        body = tuple(self.layers[: self._count_body_layers()])
        if self.has_shortcut:
            return Residual, body, {"shortcut": self.layers[-2]}
        return Residual, body, {}
