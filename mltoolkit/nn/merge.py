"""Layers that combine the branches of a graph, and the one that selects the columns of an input."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array, Shape


def _format_shapes(shapes: Sequence[Shape]) -> str:
    return " and ".join(map(str, shapes))


class Add(Layer):
    """y = x₁ + x₂ + ..., for inputs of one shape"""

    stackable = True
    supports_kv_cache = True
    has_multiple_inputs = True

    def build(self, shapes: Any, rng: RandomState) -> None:
        if len(set(shapes)) > 1:
            raise ValueError(
                f"the paths that it adds must have one shape; got {_format_shapes(shapes)}. Preserve the size on "
                "each path, or resize the other path with a layer; a Residual takes that layer as shortcut=."
            )
        self.input_count = len(shapes)

    def forward(self, inputs: Any) -> Any:
        return reduce(add, inputs)

    def input_grad(self, dy: Array) -> Any:
        """dxᵢ = dy"""
        return (dy,) * self.input_count


class Average(Add):
    """y = (x₁ + ... + xₘ) / m, for inputs of one shape

    ``is_ensemble`` records that the branches were trained separately. Training them together clears it.
    """

    stackable = True
    supports_kv_cache = True

    def __init__(self, *, is_ensemble: bool = False) -> None:
        self.is_ensemble = is_ensemble

    def forward(self, inputs: Any) -> Any:
        return reduce(add, inputs) / self.input_count

    def input_grad(self, dy: Array) -> Any:
        """dxᵢ = dy / m"""
        return (dy / self.input_count,) * self.input_count


class Multiply(Layer):
    """y = x₁·x₂·..., element by element. An axis of length 1 is broadcast, as for a gate on each channel."""

    stackable = True
    supports_kv_cache = True
    has_multiple_inputs = True

    def build(self, shapes: Any, rng: RandomState) -> None:
        has_equal_ndim = len(set(map(len, shapes))) == 1
        if not has_equal_ndim or any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True)):
            raise ValueError(
                f"its inputs must have one shape, apart from axes of length 1; got {_format_shapes(shapes)}."
            )

    def forward(self, inputs: Any) -> Any:
        self.input_count = len(inputs)
        for index, x in enumerate(inputs):
            setattr(self, f"x{index}", x)
        return reduce(mul, inputs)

    def input_grad(self, dy: Array) -> Any:
        """dxᵢ = dy·Πⱼ xⱼ over j ≠ i, summed over the axes along which xᵢ was broadcast"""
        inputs = [getattr(self, f"x{index}") for index in range(self.input_count)]
        gradients = []
        for index, x in enumerate(inputs):
            dx = reduce(mul, inputs[:index] + inputs[index + 1 :], dy)
            broadcast_axes = tuple(axis for axis in range(dx.ndim) if x.shape[axis] != dx.shape[axis])
            if broadcast_axes:
                dx = dx.sum(axis=broadcast_axes, keepdims=True)
            gradients.append(dx)
        return tuple(gradients)


class Concatenate(Layer):
    """y = [x₁, x₂, ...], along the features of vectors and sequences, or the channels of images and signals

    ``axis`` selects another axis. It counts from the end, so −1 is the last.
    """

    stackable = True
    has_multiple_inputs = True

    def __init__(self, axis: int | None = None) -> None:
        if axis not in (None, -1, -2, -3):
            raise ValueError(f"Concatenate's axis counts from the end, so it must be -1, -2 or -3; got {axis!r}.")
        self.axis = axis

    def build(self, shapes: Any, rng: RandomState) -> None:
        ndim = len(shapes[0])
        self.resolved_axis = self.axis or -1
        if self.axis is None and ndim == 3:
            self.resolved_axis = -3
        index = ndim + self.resolved_axis
        other_sizes = {(len(shape), shape[:index], shape[index + 1 :]) for shape in shapes}
        if index < 0 or len(other_sizes) > 1:
            raise ValueError(
                f"its inputs must have one shape, apart from axis {self.resolved_axis}; got {_format_shapes(shapes)}. "
                "Put Flatten() before it to combine inputs of any shape."
            )

    def flops(self) -> int:
        return 0

    def forward(self, inputs: Any) -> Array:
        self.sizes = [x.shape[self.resolved_axis] for x in inputs]
        return np.concatenate(inputs, self.resolved_axis)

    def input_grad(self, dy: Array) -> Any:
        """dxᵢ is the slice of dy that xᵢ filled."""
        trailing_axes = (slice(None),) * (-1 - self.resolved_axis)
        gradients = []
        start = 0
        for size in self.sizes:
            key: Any = (..., slice(start, start + size), *trailing_axes)
            gradients.append(dy[key])
            start += size
        return tuple(gradients)


class SelectColumns(Layer):
    """y = x[indices]: the features of ``Input(columns=...)``. A category column has an index for each of its values."""

    stackable = True

    def __init__(self, columns: Sequence[str | int], indices: Sequence[int] | None = None) -> None:
        self.columns = list(columns)
        self.indices = indices  # None until the columns are matched with a dataset's

    def get_config(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.columns,), {"indices": self.indices}

    def __repr__(self) -> str:
        return f"SelectColumns({self.columns!r})"

    def build(self, shape: Shape, rng: RandomState) -> None:
        indices = np.array(self.indices or self.columns)
        if len(shape) != 1 or indices.dtype.kind != "i" or indices.max() >= shape[0] or indices.min() < -shape[0]:
            raise ValueError(f"it selects columns of the dataset's table, and got samples shaped {shape}.")
        self.index_array = indices

    def flops(self) -> int:
        return 0

    def forward(self, x: Array) -> Array:
        return x.take(self.index_array, axis=-1)

    def input_grad(self, dy: Array) -> Array:
        dx = np.zeros((*dy.shape[:-1], math.prod(self.input_shape or ())), dy.dtype)
        np.add.at(dx.T, self.index_array, dy.T)
        return dx
