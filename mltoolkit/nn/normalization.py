"""Layers that normalize activations. They differ mainly in the axes over which the statistics are computed."""

import math
import string
from numbers import Integral

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_fraction, check_int, check_positive


def _sum_product(axes: Shape, *factors: Array) -> Array:
    """Sum the product of ``factors`` over the negative ``axes``, as with ``keepdims=True``.

    einsum allocates no temporary array for the product.
    """
    ndim = factors[0].ndim
    subscripts = string.ascii_lowercase[:ndim]
    output_subscripts = ""
    output_shape = list(factors[0].shape)
    for axis in range(-ndim, 0):
        if axis in axes:
            output_shape[axis] = 1
        else:
            output_subscripts += subscripts[axis]
    input_subscripts = ",".join([subscripts] * len(factors))
    return np.einsum(f"{input_subscripts}->{output_subscripts}", *factors).reshape(output_shape)


class _Norm(Layer):
    """y = γ·x̂ + β,  x̂ = (x − μ) / √(σ² + ε)"""

    weight: Array  # γ
    bias: Array  # β
    reduction_axes: Shape  # the axes over which μ and σ² are computed
    reduction_size: int  # the number of elements along those axes, or 0 if μ and σ² do not depend on x
    mean: Array | int  # μ
    center = True  # False omits μ and β

    def __init__(self, eps: float = 1e-5) -> None:
        self._check_not_feature_count("eps", eps)
        self.eps = check_positive("eps", eps)

    def _check_not_feature_count(self, parameter_name: str, value: float) -> None:
        """PyTorch's first argument is the number of features, as in ``LayerNorm(64)``."""
        if isinstance(value, Integral) and value >= 1:
            name = type(self).__name__
            raise ValueError(f"{name} infers the number of features, and got {parameter_name}={value}. Remove it.")

    def _add_params(self, shape: Shape, feature_axis: int) -> None:
        """Add one γ and one β for each index along the negative ``feature_axis``."""
        ndim = len(shape) + 1  # with the batch axis
        self.feature_axis = feature_axis
        self.param_reduction_axes = tuple(axis for axis in range(-ndim, 0) if axis != feature_axis)
        index: list[slice | None] = [None] * ndim
        index[feature_axis] = slice(None)
        self.broadcast_index = (..., *index)  # weight[broadcast_index] broadcasts against x
        self.add_param("weight", np.ones(shape[feature_axis]))
        if self.center:
            self.add_param("bias", np.zeros(shape[feature_axis]))

    def _compute_mean(self, *factors: Array) -> Array:
        """Return the mean of the product of ``factors`` over the elements that share one μ and σ²."""
        return _sum_product(self.reduction_axes, *factors) / self.reduction_size

    def _compute_deviation_and_variance(self, x: Array) -> tuple[Array, Array]:
        """Return x − μ and σ²."""
        self.reduction_size = math.prod(x.shape[axis] for axis in self.reduction_axes)
        self.mean = 0
        if self.center:
            self.mean = self._compute_mean(x)
        deviation = x - self.mean
        variance = self._compute_mean(deviation, deviation)
        return deviation, variance

    def forward(self, x: Array) -> Array:
        self.x_hat, variance = self._compute_deviation_and_variance(x)
        self.inverse_std = 1 / np.sqrt(variance + self.eps)
        self.x_hat *= self.inverse_std
        y = np.empty_like(self.x_hat)  # preserves the memory layout
        np.multiply(self.x_hat, self.weight[self.broadcast_index], out=y)
        if self.center:
            y += self.bias[self.broadcast_index]
        return y

    def input_grad(self, dy: Array) -> Array:
        """dx = (d − mean(d) − x̂·mean(d·x̂)) / σ, with d = γ·dy. The two means are the gradients through μ and σ."""
        d = np.empty_like(self.x_hat)
        np.multiply(dy, self.weight[self.broadcast_index], out=d)
        if self.reduction_size:
            variance_term = self.x_hat * self._compute_mean(d, self.x_hat)
            if self.center:
                d -= self._compute_mean(d)
            d -= variance_term
        d *= self.inverse_std
        return d

    def param_grads(self, dy: Array) -> None:
        """dγ = Σ dy·x̂,  dβ = Σ dy"""
        if "weight" in self.grads:
            grad = self.grads["weight"]
            grad[...] = _sum_product(self.param_reduction_axes, dy, self.x_hat).reshape(grad.shape)
        if "bias" in self.grads:
            grad = self.grads["bias"]
            grad[...] = _sum_product(self.param_reduction_axes, dy).reshape(grad.shape)

    def is_compatible_shape(self, shape: Shape) -> bool:
        feature_count = self.param_shapes["weight"][0]
        return len(shape) == len(self.param_reduction_axes) and shape[self.feature_axis] == feature_count

    def flops(self) -> int:
        return 7 * math.prod(self.output_shape)

    def get_workspace_size(self, backward: bool) -> int:
        return math.prod(self.output_shape)


class BatchNorm(_Norm):
    """y = γ·(x − μ) / √(σ² + ε) + β, for each feature or channel, over the batch (Ioffe and Szegedy 2015)

    In training, μ and σ² are the batch statistics, and the running statistics move toward them by ``momentum``.
    The running statistics are used for prediction, in a frozen layer, and for a batch of one sample.
    """

    stackable = True
    running_mean: Array
    running_var: Array

    def __init__(self, momentum: float = 0.1, eps: float = 1e-5) -> None:
        super().__init__(eps)
        self._check_not_feature_count("momentum", momentum)
        self.momentum = check_fraction("BatchNorm's momentum", momentum)

    def build(self, shape: Shape, rng: RandomState) -> None:
        self._add_params(shape, feature_axis=-len(shape))
        self.reduction_axes = self.param_reduction_axes
        self.add_statistic("running_mean", np.zeros(shape[0]))
        self.add_statistic("running_var", np.ones(shape[0]))

    def _compute_deviation_and_variance(self, x: Array) -> tuple[Array, Array]:
        running_mean = self.running_mean[self.broadcast_index]
        running_var = self.running_var[self.broadcast_index]
        batch_size = x.shape[self.reduction_axes[0]]
        if not self.training or batch_size == 1:
            self.reduction_size = 0
            return np.subtract(x, running_mean, out=np.empty_like(x)), running_var
        deviation, variance = super()._compute_deviation_and_variance(x)
        unbiased_variance = variance * (self.reduction_size / (self.reduction_size - 1))
        running_mean += self.momentum * (self.mean - running_mean)
        running_var += self.momentum * (unbiased_variance - running_var)
        return deviation, variance

    def run_inference(self, x: Array) -> Array:
        """No gradient needs x̂, so y overwrites it."""
        if not self.is_built_in():
            return super().run_inference(x)
        index = self.broadcast_index
        y = np.subtract(x, self.running_mean[index], out=np.empty_like(x))
        y *= 1 / np.sqrt(self.running_var[index] + self.eps)
        y *= self.weight[index]
        y += self.bias[index]
        return y


class InstanceNorm(_Norm):
    """y = γ·(x − μ) / √(σ² + ε) + β, over the spatial axes of each channel of each sample (Ulyanov et al. 2016)"""

    stackable = True

    def build(self, shape: Shape, rng: RandomState) -> None:
        if len(shape) < 2:
            raise ValueError(f"it expects images or signals, and got samples shaped {shape}. Try LayerNorm().")
        self._add_params(shape, feature_axis=-len(shape))
        self.reduction_axes = self.param_reduction_axes[1:]  # without the batch axis


class GroupNorm(InstanceNorm):
    """y = γ·(x − μ) / √(σ² + ε) + β, over each of ``groups`` groups of channels of each sample (Wu and He 2018)"""

    stackable = True

    def __init__(self, groups: int, *, eps: float = 1e-5) -> None:
        super().__init__(eps)
        self.groups = check_int("GroupNorm's groups", groups)

    def build(self, shape: Shape, rng: RandomState) -> None:
        if shape[0] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the number of channels, {shape[0]}.")
        if math.prod(shape) == self.groups:
            raise ValueError(f"groups={self.groups} leaves one element in each group, which normalizes to 0.")
        self._add_params(shape, feature_axis=-len(shape))
        self.reduction_axes = self.param_reduction_axes[1:]  # without the batch axis

    def _compute_mean(self, *factors: Array) -> Array:
        """Average the means of the channels in each group, and repeat the result for each channel."""
        channel_means = super()._compute_mean(*factors)
        grouped_means = channel_means.reshape(*channel_means.shape[: self.feature_axis], self.groups, -1)
        group_size = grouped_means.shape[-1]
        return np.repeat(grouped_means.mean(axis=-1), group_size, axis=-1).reshape(channel_means.shape)


class LayerNorm(_Norm):
    """y = γ·(x − μ) / √(σ² + ε) + β, over the last axis (Ba et al. 2016)"""

    stackable = True
    supports_kv_cache = True

    def build(self, shape: Shape, rng: RandomState) -> None:
        self._add_params(shape, feature_axis=-1)
        self.reduction_axes = (-1,)


class RMSNorm(LayerNorm):
    """y = γ·x / √(mean(x²) + ε), over the last axis (Zhang and Sennrich 2019)"""

    stackable = True
    supports_kv_cache = True
    center = False
