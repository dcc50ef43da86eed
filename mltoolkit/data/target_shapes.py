"""Targets that are images or sequences. A loss reads each sample as one flat row, with images channels first."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltoolkit.data.layouts import resolve_layout
from mltoolkit.utils.arrays import Array, Shape

CHANNEL_AXES = {"NCHW": 1, "NHWC": 3, "NCL": 1, "NTF": 2}


@dataclass(frozen=True)
class TargetShape:
    """The shape of one sample's target as the user gave it, and the layout of its axes."""

    shape: Shape
    layout: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def network_shape(self) -> Shape:
        if self.layout == "NHWC":
            return (self.shape[2], *self.shape[:2])
        return self.shape

    def flatten(self, y: Array) -> Array:
        """(N, *shape) → (N, size)"""
        if y.shape[1:] != self.shape:
            raise ValueError(f"The model takes y shaped {(len(y), *self.shape)}; got {y.shape}.")
        if self.layout == "NHWC":
            y = y.transpose(0, 3, 1, 2)
        return y.reshape(len(y), self.size)

    def unflatten(self, rows: Array) -> Array:
        """(N, size, ...) → (N, *shape, ...)"""
        y = rows.reshape(len(rows), *self.network_shape, *rows.shape[2:])
        if self.layout == "NHWC":
            return np.moveaxis(y, 1, 3)
        return y

    def compute_statistics(self, y: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of each channel of ``y``, repeated for each element of a flat row."""
        axes = tuple(axis for axis in range(y.ndim) if axis != CHANNEL_AXES.get(self.layout))
        options: dict[str, Any] = {"axis": axes, "dtype": np.float64, "keepdims": True}
        mean = np.broadcast_to(y.mean(**options), (1, *self.shape))
        std = np.broadcast_to(y.std(**options), (1, *self.shape))
        return self.flatten(mean)[0].copy(), self.flatten(std)[0].copy()


def infer_target_shape(y_shape: Shape, x_shape: Shape, requested_layout: str | None) -> TargetShape | None:
    """Return None for ``y`` with one or two axes. A target with the positions of ``x`` has the layout of ``x``."""
    if len(y_shape) <= 2:
        return None
    layout = resolve_layout(y_shape, None)
    if len(x_shape) == len(y_shape):
        x_layout = resolve_layout(x_shape, requested_layout)
        position_axes = [axis for axis in range(1, len(x_shape)) if axis != CHANNEL_AXES.get(x_layout)]
        if all(x_shape[axis] == y_shape[axis] for axis in position_axes):
            layout = x_layout
        elif x_layout == "grid" and x_shape[1] == y_shape[1]:
            layout = "NTF"
    return TargetShape(y_shape[1:], layout)
