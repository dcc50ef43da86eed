"""Layers that only rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.random import RandomState

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_int


class Flatten(Layer):
    """(..., B, C, H, W) → (..., B, C·H·W), and likewise for samples of any other shape."""

    stackable = True

    def build(self, shape: Shape, rng: RandomState) -> None:
        self.sample_ndim = len(shape)

    def flops(self) -> int:
        return 0

    def forward(self, x: Array) -> Array:
        self.x_shape = x.shape
        return x.reshape((*x.shape[: -self.sample_ndim], -1))

    def input_grad(self, dy: Array) -> Array:
        return dy.reshape(self.x_shape)


class Reshape(Flatten):
    """Give each sample ``shape``, which excludes the batch axis, in row-major order. One size may be -1."""

    stackable = True

    def __init__(self, *shape: int | Sequence[int]) -> None:
        sizes: Sequence[Any] = shape
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            sizes = shape[0]
        self.shape = tuple(check_int("Each size in Reshape's shape", size, minimum=-1) for size in sizes)
        if not self.shape or 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(
                f"Reshape's shape needs positive sizes and at most one -1, as in Reshape(-1, 8, 8); got {self.shape}."
            )

    def build(self, shape: Shape, rng: RandomState) -> None:
        super().build(shape, rng)
        element_count = math.prod(shape)
        specified_count = abs(math.prod(self.shape))
        if element_count % specified_count or (-1 not in self.shape and element_count != specified_count):
            raise ValueError(
                f"samples shaped {shape} have {element_count:,} elements, and cannot take the shape {self.shape}, "
                "which excludes the batch axis."
            )

    def forward(self, x: Array) -> Array:
        self.x_shape = x.shape
        return x.reshape((*x.shape[: -self.sample_ndim], *self.shape))


class SwapAxes(Layer):
    """(T, F) ↔ (F, T). Training inserts it between layers that order time and features differently."""

    stackable = True
    input_ndim = 2

    def flops(self) -> int:
        return 0

    def forward(self, x: Array) -> Array:
        return x.mT

    def input_grad(self, dy: Array) -> Array:
        return dy.mT
