"""Train only the first output units of a layer.

Such a layer keeps its full arrays. The parameter buffer holds the units that train, and each update copies them back.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer
from mltoolkit.training.step import StepBuilder
from mltoolkit.utils.arrays import Array, Shape


def slice_trainable_tensors(layer: Layer, shapes: dict[str, Shape], dtype: np.dtype) -> dict[str, Array]:
    """The parameters of ``layer`` that train, each cut to its shape in ``shapes``."""
    tensors = {}
    for name, shape in shapes.items():
        tensors[name] = layer.get_tensor(name)
        if shape != layer.param_shapes[name]:
            layer.set_tensor(name, tensors[name].astype(dtype))  # a copy, since snapshots may hold the original
            tensors[name] = layer.get_tensor(name)[..., : shape[-1]]
    return tensors


class PartialUnits:
    def __init__(self, buffer: ParameterBuffer) -> None:
        self.unit_counts: dict[LayerParameters, int] = {}
        for parameters in buffer.layers:
            name, (weights, *_) = next(iter(parameters.views.items()))
            if weights is not parameters.layer.get_tensor(name):
                self.unit_counts[parameters] = weights.shape[-1]

    def attach(self, builder: StepBuilder) -> None:
        if not self.unit_counts:
            return
        for parameters, unit_count in self.unit_counts.items():
            node = next(node for node in builder.nodes if node.layer is parameters.layer)
            node.param_grads = partial(_compute_first_unit_grads, node.layer, unit_count)
        builder.update_layers = partial(self._update_and_copy, builder.update_layers)

    def _update_and_copy(
        self, update: Callable[..., None], layers: Sequence[LayerParameters], lr: LearningRate
    ) -> None:
        update(layers, lr)
        self.copy_to_layers(layers)

    def copy_to_layers(self, layers: Sequence[LayerParameters]) -> None:
        for parameters, unit_count in self.unit_counts.items():
            if parameters in layers:
                for name, (weights, *_) in parameters.views.items():
                    parameters.layer.get_tensor(name)[..., :unit_count] = weights


def _compute_first_unit_grads(layer: Layer, unit_count: int, dy: Array) -> None:
    layer.param_grads(layer.slice_output_units(dy, unit_count))
