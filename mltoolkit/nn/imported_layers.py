"""Layers for the ONNX operators that have no public layer. ``import_onnx`` creates them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_choice


class Affine(Layer):
    """y = x·scale + shift. The constants are numbers or nested lists that broadcast against one sample."""

    stackable = True

    def __init__(self, scale: Any = 1.0, shift: Any = 0.0) -> None:
        self.scale = np.array(scale, np.float64)
        self.shift = np.array(shift, np.float64)

    def forward(self, x: Array) -> Array:
        return x * self.scale.astype(x.dtype) + self.shift.astype(x.dtype)

    def input_grad(self, dy: Array) -> Array:
        return dy * self.scale.astype(dy.dtype)


class Permute(Layer):
    """Axis i of an output sample is axis ``axes[i]`` of the input sample."""

    stackable = True

    def __init__(self, axes: Sequence[int]) -> None:
        self.source_axes = [axis - len(axes) for axis in axes]
        self.output_axes = list(range(-len(axes), 0))

    def flops(self) -> int:
        return 0

    def forward(self, x: Array) -> Array:
        return np.moveaxis(x, self.source_axes, self.output_axes)

    def input_grad(self, dy: Array) -> Array:
        return np.moveaxis(dy, self.output_axes, self.source_axes)


class Pad(Layer):
    """Pad each axis of a sample by its (start, end) pair in ``widths``, as ``np.pad`` does."""

    stackable = True

    def __init__(self, widths: Sequence[Sequence[int]], mode: str = "constant", value: float = 0.0) -> None:
        self.widths = [(start, end) for start, end in widths]
        self.mode: Any = check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
        self.value = value

    def build(self, shape: Shape, rng: RandomState) -> None:
        check_sample_size("output", tuple(size + sum(pair) for size, pair in zip(shape, self.widths, strict=True)))

    def forward(self, x: Array) -> Array:
        widths = [(0, 0)] * (x.ndim - len(self.widths)) + self.widths
        if self.mode == "constant":
            return np.pad(x, widths, constant_values=self.value)
        return np.pad(x, widths, self.mode)

    def input_grad(self, dy: Array) -> Array:
        """dx[i] = Σ dy[j], over the elements j that are copies of x[i]"""
        for axis, (start, end) in enumerate(self.widths, -len(self.widths)):
            padded = np.moveaxis(dy, axis, 0)
            size = len(padded) - start - end
            dx = padded[start : start + size]
            if self.mode != "constant" and start + end:
                dx = np.zeros_like(dx)
                np.add.at(dx, np.pad(np.arange(size), (start, end), self.mode), padded)
            dy = np.moveaxis(dx, 0, axis)
        return dy
