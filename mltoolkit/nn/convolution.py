"""Convolution layers. The arithmetic is in conv_ops.py."""

import math
from typing import Any, Self

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.arguments import check_flag, format_positional_error
from mltoolkit.nn.conv_ops import conv2d, conv2d_input_grad, conv2d_weight_grad, to_bchw, to_hcwb, unfold_images
from mltoolkit.nn.initializers import InitArgument, check_initializer, initialize_weights
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.weighted_layer import WeightedLayer
from mltoolkit.nn.windows import Pair, create_window, get_image_size
from mltoolkit.utils.arrays import Array, Shape, get_cached_ones
from mltoolkit.utils.validation import check_int, check_int_pair


class Conv2d(WeightedLayer):
    """y[u, h, w] = b[u] + Σ꜀ᵢⱼ x[c, h·stride + i·dilation, w·stride + j·dilation]·W[i, j, c, u], x padded by zeros

    ``size``, ``stride``, ``padding`` and ``dilation`` are each an integer or a (height, width) pair. ``padding`` may
    also be ((top, bottom), (left, right)), "valid" for none, or "same", which preserves the image size at stride 1.
    ``groups`` splits the channels into that many groups, each with separate filters. ``bias=False`` omits b.
    """

    stackable = True
    supports_partial_units = True
    input_ndim: int = 3

    weight: Array  # W, (..., kh, kw, C / groups, U)
    bias: Array  # b, (..., U)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        if len(args) > 2 and cls.__init__ in (Conv2d.__init__, ConvTranspose2d.__init__):
            name = cls.__name__
            raise TypeError(
                f"{format_positional_error(name, args)} For PyTorch's (in_channels, out_channels, kernel_size), "
                f"write {name}({args[1]!r}, {args[2]!r}). Pass stride and padding by keyword, as in "
                f"{name}({args[0]!r}, {args[1]!r}, stride={args[2]!r})."
            )
        return super().__new__(cls, *args, **keywords)

    def __init__(
        self,
        filters: int,
        size: Any = 3,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        init: InitArgument = "glorot",
    ) -> None:
        self.units = check_int("filters", filters)
        self.group_count = check_int("groups", groups)
        self.window = create_window(self.input_ndim - 1, size, stride, padding, dilation)
        self.has_bias = check_flag("bias", bias)
        self.init = check_initializer(init)

    def build(self, shape: Shape, rng: RandomState) -> None:
        channel_count = shape[0]
        input_size = get_image_size(shape)
        check_sample_size("output", (self.units, *self.window.compute_output_size(input_size)))
        check_sample_size("padded input", (channel_count, *self.window.compute_padded_size(input_size)))
        check_sample_size("unfolded input", self._compute_unfolded_shape(shape))
        self._add_params(channel_count, self.units, rng)

    def _compute_unfolded_shape(self, shape: Shape) -> Shape:
        """Return (channels, rows, kw, W′), the sizes of one sample of ``shape`` after ``unfold_images``."""
        input_size = get_image_size(shape)
        output_height, output_width = self.window.compute_output_size(input_size)
        row_count, _ = self.window.compute_padded_size(input_size)
        if self.window.dilation[0] > 1:
            row_count = output_height * self.window.size[0]
        return shape[0], row_count, self.window.size[1], output_width

    def _add_params(self, channel_count: int, filter_count: int, rng: RandomState) -> None:
        """Add the kernel of a convolution from ``channel_count`` to ``filter_count`` channels, and the bias."""
        if channel_count % self.group_count or filter_count % self.group_count:
            raise ValueError(
                f"groups={self.group_count} must divide both its {channel_count} channels and {filter_count} filters."
            )
        if self.group_count > 1:
            self.supports_partial_units = False
        channels_per_group = channel_count // self.group_count
        kernel_area = math.prod(self.window.size)
        fan_in = kernel_area * channels_per_group
        fan_out = kernel_area * filter_count // self.group_count
        weight_shape = (*self.window.size, channels_per_group, filter_count)
        self.add_param("weight", initialize_weights(self.init, weight_shape, fan_in, fan_out, rng))
        if self.has_bias:
            self.add_param("bias", np.zeros(self.units))

    def forward(self, x: Array) -> Array:
        self.unfolded = self._unfold_input(x)
        self.input_size = (x.shape[-2], x.shape[-1])
        y = conv2d(self.unfolded, self.weight, self.window)
        self._add_bias(y)
        return to_bchw(y)

    def input_grad(self, dy: Array) -> Array:
        dx = conv2d_input_grad(to_hcwb(dy), self.weight, self.input_size, self.window, self.group_count)
        return to_bchw(dx)

    def param_grads(self, dy: Array) -> None:
        if "weight" in self.grads:
            self.grads["weight"] = conv2d_weight_grad(self.unfolded, to_hcwb(dy), self.window)
        if "bias" in self.grads:
            self.grads["bias"] = _compute_bias_grad(dy)

    def _unfold_input(self, x: Array) -> Array:
        """Pad the images ``x``, and unfold them for ``conv2d``."""
        padded_size = self.window.compute_padded_size((x.shape[-2], x.shape[-1]))
        extent = (self.window.get_extent(0), self.window.get_extent(1))
        if padded_size[0] < extent[0] or padded_size[1] < extent[1]:
            description = f"the kernel size {self.window.size}"
            if extent != self.window.size:
                description += f", dilated to {extent},"
            raise ValueError(
                f"{description} exceeds the padded input size {padded_size}. "
                "Increase padding or remove a pooling layer."
            )
        return unfold_images(to_hcwb(x), self.window, self.group_count)

    def _add_bias(self, y: Array) -> None:
        """Add b to the HCWB images ``y`` in place. Expanding b to a full image row first is three times as fast."""
        if not self.has_bias:
            return
        bias_row = np.empty((*self.bias.shape[:-1], 1, *y.shape[-3:]), y.dtype)
        bias_row[...] = self.bias[..., None, :, None, None]
        y += bias_row

    def is_compatible_shape(self, shape: Shape) -> bool:
        return shape[:1] == (self.input_shape or ())[:1]

    def flops(self) -> int:
        weight_count = math.prod(self.param_shapes["weight"])
        position_count = math.prod(self.output_shape[1:])
        return 2 * weight_count * position_count + self.has_bias * math.prod(self.output_shape)

    def get_workspace_size(self, backward: bool) -> int:
        """Count the unfolded input and one padded copy: of x in the forward pass, of dy in the backward pass."""
        input_element_count = math.prod(self.input_shape or ())
        padded_element_count = input_element_count
        if backward:
            padded_element_count = max(input_element_count, math.prod(self.output_shape))
        copy_count = self.window.size[1]
        if self.window.dilation[0] > 1:  # each row is copied for each kernel row, before the width is unfolded
            copy_count = (copy_count + 1) * math.ceil(self.window.size[0] / self.window.stride[0])
        return copy_count * input_element_count + padded_element_count


def _compute_bias_grad(dy: Array) -> Array:
    """db = Σ dy, over all samples and spatial positions"""
    dy = to_hcwb(dy)
    dy = dy.reshape(*dy.shape[:-2], -1)  # (..., H, U, W·B)
    row_sums = dy @ get_cached_ones(dy.shape[-1], dy.dtype)
    return row_sums.sum(axis=-2)


class DepthwiseConv2d(Conv2d):
    """A separate convolution of each channel, with ``multiplier`` filters per channel."""

    stackable = True

    def __init__(
        self,
        size: Any = 3,
        *,
        stride: Any = 1,
        padding: Any = 0,
        multiplier: int = 1,
        dilation: Any = 1,
        bias: bool = True,
        init: InitArgument = "glorot",
    ) -> None:
        super().__init__(multiplier, size, stride=stride, padding=padding, dilation=dilation, bias=bias, init=init)
        self.multiplier = multiplier

    def build(self, shape: Shape, rng: RandomState) -> None:
        channel_count = shape[0]
        self.group_count = channel_count
        self.units = channel_count * self.multiplier
        super().build(shape, rng)


class PointwiseConv2d(Conv2d):
    """A 1×1 convolution: a Dense layer over the channels, at each spatial position."""

    stackable = True
    supports_partial_units = True

    def __init__(self, filters: int, *, stride: Any = 1, bias: bool = True, init: InitArgument = "glorot") -> None:
        super().__init__(filters, 1, stride=stride, bias=bias, init=init)


class ConvTranspose2d(Conv2d):
    """A transposed convolution, which upsamples. The height and the width of its output are each

        (input size − 1)·stride + dilation·(size − 1) + 1 − 2·padding + output_padding

    Its forward pass is ``Conv2d``'s input gradient, and vice versa. W is (kh, kw, U / groups, C).
    """

    stackable = True

    def __init__(
        self,
        filters: int,
        size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        *,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        init: InitArgument = "glorot",
    ) -> None:
        super().__init__(
            filters, size, stride=stride, padding=padding, dilation=dilation, groups=groups, bias=bias, init=init
        )
        self.output_padding = check_int_pair("output_padding", output_padding, 0)
        for axis in (0, 1):
            if self.output_padding[axis] >= self.window.stride[axis]:
                raise ValueError(f"output_padding={output_padding} must be less than stride={stride}.")
            if padding == "same" and self.window.stride[axis] > 1 and self.window.get_extent(axis) % 2 == 0:
                raise ValueError(
                    f'padding="same" with stride={stride} needs an odd kernel size; got {size}. '
                    "padding=(size - stride) // 2 multiplies the image size by stride."
                )

    def build(self, shape: Shape, rng: RandomState) -> None:
        channel_count, height, width = shape
        output_size = self._compute_output_size((height, width))
        check_sample_size("output with its padding", (self.units, *self.window.compute_padded_size(output_size)))
        padded_height = height + 2 * (self.window.size[0] // self.window.stride[0])
        check_sample_size("padded input", (channel_count, padded_height, width))
        if self.window.dilation[0] > 1:
            check_sample_size("unfolded output", self._compute_unfolded_shape((self.units, *output_size)))
        self._add_params(self.units, channel_count, rng)  # the kernel of the convolution from y to x

    def _compute_output_size(self, input_size: Pair) -> Pair:
        window = self.window
        sizes = []
        for axis in (0, 1):
            padded_size = (input_size[axis] - 1) * window.stride[axis] + window.get_extent(axis)
            sizes.append(padded_size - sum(window.padding[axis]) + self.output_padding[axis])
        return sizes[0], sizes[1]

    def forward(self, x: Array) -> Array:
        self.x = x
        output_size = self._compute_output_size((x.shape[-2], x.shape[-1]))
        if min(output_size) < 1:
            raise ValueError(f"padding={self.window.padding} results in an empty output. Reduce padding.")
        y = conv2d_input_grad(to_hcwb(x), self.weight, output_size, self.window, self.group_count)
        self._add_bias(y)
        return to_bchw(y)

    def input_grad(self, dy: Array) -> Array:
        return to_bchw(conv2d(self._unfold_input(dy), self.weight, self.window))

    def param_grads(self, dy: Array) -> None:
        if "weight" in self.grads:
            self.grads["weight"] = conv2d_weight_grad(self._unfold_input(dy), to_hcwb(self.x), self.window)
        if "bias" in self.grads:
            self.grads["bias"] = _compute_bias_grad(dy)

    def flops(self) -> int:
        weight_count = math.prod(self.param_shapes["weight"])
        position_count = math.prod((self.input_shape or ())[1:])
        return 2 * weight_count * position_count + self.has_bias * math.prod(self.output_shape)


class Conv1d(Conv2d):
    """A convolution over time. It treats signals (C, L) as images of height 1; sequences (T, F) are transposed.

    ``padding`` is an integer, a (left, right) pair, "valid" or "same".
    """

    stackable = True
    supports_partial_units = True
    input_ndim = 2

    def forward(self, x: Array) -> Array:
        return super().forward(x[..., None, :])[..., 0, :]

    def input_grad(self, dy: Array) -> Array:
        return super().input_grad(dy[..., None, :])[..., 0, :]

    def param_grads(self, dy: Array) -> None:
        super().param_grads(dy[..., None, :])
