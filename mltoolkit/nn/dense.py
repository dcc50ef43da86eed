"""The fully connected layer."""

import math
from typing import Any, Self

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.arguments import check_flag, format_positional_error
from mltoolkit.nn.initializers import InitArgument, check_initializer, initialize_weights
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.weight_tying import reuse_transpose
from mltoolkit.nn.weighted_layer import WeightedLayer
from mltoolkit.utils.arrays import Array, Shape, get_cached_ones, merge_batch_and_time, select_matmul
from mltoolkit.utils.validation import check_int, check_positive


class Dense(WeightedLayer):
    """y = x·W + b

    ``Dense()`` without ``units`` is an output layer, and gets as many units as the task needs.
    On sequences (T, F) it is applied to each time step. ``bias=False`` omits b.
    """

    # Layer explains these flags.
    stackable = True
    supports_kv_cache = True
    supports_batch_merging = True
    supports_partial_units = True

    weight: Array  # W, (..., F, U)
    bias: Array  # b, (..., U)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        if len(args) > 1 and cls.__init__ is Dense.__init__:
            raise TypeError(
                f"{format_positional_error(cls.__name__, args)} "
                f"For PyTorch's (in_features, out_features), write {cls.__name__}({args[1]!r})."
            )
        return super().__new__(cls, *args, **keywords)

    def __init__(self, units: int | None = None, *, bias: bool = True, init: InitArgument = "glorot") -> None:
        if units is not None:
            units = check_int("Dense's units", units)
        self.units = units
        self.has_bias = check_flag("bias", bias)
        self.init = check_initializer(init)

    def build(self, shape: Shape, rng: RandomState) -> None:
        if len(shape) > 2:
            raise ValueError(f"it expects flat samples or sequences, and got shape {shape}. Put Flatten() before it.")
        if self.units is None:
            raise ValueError("only the output layer may omit units. Specify them, as in Dense(32).")
        self.has_time_axis = len(shape) == 2
        if self.has_time_axis:
            check_sample_size("output", (shape[0], self.units))

        feature_count = shape[-1]
        weight = initialize_weights(self.init, (feature_count, self.units), feature_count, self.units, rng)
        self.add_param("weight", weight)
        if self.has_bias:
            self.add_param("bias", np.zeros(self.units))

    def forward(self, x: Array) -> Array:
        """y = x·W + b:  (..., B, F) → (..., B, U)"""
        self.x = x
        if self.has_time_axis:
            x = merge_batch_and_time(x)  # each time step becomes one sample
        self.matmul = select_matmul(x, self.weight)  # the fastest implementation of a @ b for these shapes
        y = self.matmul(x, self.weight)
        if self.has_bias:
            y += self.bias[..., None, :]
        if self.has_time_axis:
            y = y.reshape(*self.x.shape[:-1], -1)
        return y

    def input_grad(self, dy: Array) -> Array:
        """dx = dy·Wᵀ:  (..., B, U) → (..., B, F)"""
        if self.has_time_axis:
            dx = self.matmul(merge_batch_and_time(dy), self.weight.mT)
            return dx.reshape(*dy.shape[:-1], -1)
        if self.units == 1 and self.matmul is np.matmul and type(self.weight) is np.ndarray:  # not swapped to disk
            return dy * self.weight.mT  # an outer product, for which broadcasting is faster than np.matmul
        return self.matmul(dy, self.weight.mT)

    def param_grads(self, dy: Array) -> None:
        """dW = xᵀ·dy,  db = 1ᵀ·dy, the sum of dy over the batch. A frozen parameter is absent from ``grads``."""
        if self.has_time_axis:
            dy = merge_batch_and_time(dy)
        grads = self.grads
        if "weight" in grads:
            x = self.x
            if self.has_time_axis:
                x = merge_batch_and_time(x)
            self.matmul(x.mT, dy, grads["weight"])  # the third argument is the output array
        if "bias" in grads:
            ones = get_cached_ones(dy.shape[-2], dy.dtype)
            self.matmul(ones, dy, grads["bias"])

    def copy(self, memo: dict[int, Any] | None = None) -> Self:
        reuse_transpose(self, memo)
        return super().copy(memo)

    def is_compatible_shape(self, shape: Shape) -> bool:
        feature_count = self.param_shapes["weight"][0]
        return len(shape) == len(self.input_shape or ()) and shape[-1] == feature_count

    def flops(self) -> int:
        feature_count = self.param_shapes["weight"][0]
        return (2 * feature_count + self.has_bias) * math.prod(self.output_shape)


class RelativeWidthDense(Dense):
    """A Dense layer with ``ratio`` times as many units as input features, for blocks that fit any width."""

    name_prefix = "projection"
    stackable = True
    supports_kv_cache = True
    supports_batch_merging = True
    supports_partial_units = True

    def __init__(self, ratio: float = 1) -> None:
        super().__init__(1)  # build sets the actual number of units
        self.ratio = ratio

    def build(self, shape: Shape, rng: RandomState) -> None:
        ratio = check_positive("ratio", self.ratio)
        self.units = max(1, round(shape[-1] * ratio))
        super().build(shape, rng)
