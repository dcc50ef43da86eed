"""Optimizer state that is not shaped like the weights, such as SOAP's preconditioners."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.training.parameter_roles import ParameterKey, ParameterRoles
from mltoolkit.utils.arrays import Array, Shape, aligned_zeros


def get_state_shapes(optimizer: Optimizer, roles: ParameterRoles, key: ParameterKey) -> list[Shape]:
    """Return the shapes of one parameter's matrix state. Only a hidden matrix has any."""
    matrix_shape = roles.get_hidden_matrix_shape(key)
    if matrix_shape is None:
        return []
    return optimizer.get_matrix_state_shapes(matrix_shape)


def count_state_elements(optimizer: Optimizer, roles: ParameterRoles, keys: Iterable[ParameterKey]) -> int:
    return sum(math.prod(shape) for key in keys for shape in get_state_shapes(optimizer, roles, key))


class MatrixState:
    """One flat array, and views of it for each parameter. ``flat_arrays`` is empty if there is no such state."""

    def __init__(
        self, optimizer: Optimizer, roles: ParameterRoles, keys: Collection[ParameterKey], dtype: np.dtype
    ) -> None:
        flat_array = aligned_zeros((count_state_elements(optimizer, roles, keys),), dtype)
        self.flat_arrays: list[Array] = []
        if flat_array.size:
            self.flat_arrays.append(flat_array)
        self.views: dict[ParameterKey, list[Array]] = {key: [] for key in keys}
        start = 0
        for key, views in self.views.items():
            for shape in get_state_shapes(optimizer, roles, key):
                stop = start + math.prod(shape)
                views.append(flat_array[start:stop].reshape(shape))
                start = stop

    def copy_layer_state(self, layer: Layer, source: "MatrixState") -> None:
        for name in layer.param_shapes:
            key = (layer, name)
            for view, source_view in zip(self.views.get(key, []), source.views.get(key, []), strict=True):
                view[...] = source_view
