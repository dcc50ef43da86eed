"""The base class of pooling and upsampling layers: padding, and views of the elements of each window."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.arguments import check_flag
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import MAX_POOLING_OPERATIONS, check_sample_size
from mltoolkit.nn.windows import NO_PADDING, Padding, Pair, create_window, get_image_size
from mltoolkit.utils.arrays import Array, Shape

HEIGHT_AXIS = -2
WIDTH_AXIS = -1


def match_memory_layout(values: Array, reference: Array) -> Array:
    """Return ``values`` in the memory layout of ``reference``. Operations on mixed layouts are slow."""
    # Compare the strides in elements, since the dtypes may differ.
    value_strides = [stride * reference.itemsize for stride in values.strides]
    reference_strides = [stride * values.itemsize for stride in reference.strides]
    if value_strides == reference_strides:
        return values
    converted = np.empty_like(reference, values.dtype)
    converted[...] = values
    return converted


class WindowLayer(Layer):
    """The base class of layers with a sliding window."""

    input_ndim: int = 3

    def __init__(self, size: Any = 2, stride: Any = None, padding: Any = 0, *, ceil_mode: bool = False) -> None:
        if stride is None:
            stride = size
        self.window = create_window(self.input_ndim - 1, size, stride, padding)
        self.ceil_mode = check_flag("ceil_mode", ceil_mode)
        for axis in (HEIGHT_AXIS, WIDTH_AXIS):
            if max(self.window.padding[axis]) >= self.window.size[axis]:
                raise ValueError(f"padding={padding} must be less than size={size}, or a window has only padding.")

    def build(self, shape: Shape, rng: RandomState) -> None:
        channel_count = shape[0]
        input_size = get_image_size(shape)
        window = replace(self.window, padding=self.compute_padding(input_size))
        padded_height, padded_width = window.compute_padded_size(input_size)
        output_height, output_width = window.compute_output_size(input_size)
        window_height, window_width = window.size
        operation_count = channel_count * output_width * (padded_height * window_width + output_height * window_height)
        if operation_count > MAX_POOLING_OPERATIONS:
            raise ValueError(
                f"it would take {operation_count:,} operations for one sample, above the limit of "
                f"{MAX_POOLING_OPERATIONS:,}. Use a smaller size or a larger stride."
            )
        if window.padding != NO_PADDING:
            check_sample_size("padded input", (channel_count, padded_height, padded_width))

    def compute_padding(self, input_size: Pair) -> Padding:
        """Return the padding for images of ``input_size``. ``ceil_mode`` extends it to complete a partial window."""
        if not self.ceil_mode:
            return self.window.padding
        padding = []
        for axis in (HEIGHT_AXIS, WIDTH_AXIS):
            start_padding, end_padding = self.window.padding[axis]
            input_end = start_padding + input_size[axis]
            size = self.window.size[axis]
            stride = self.window.stride[axis]
            last_start = math.ceil((input_end + end_padding - size) / stride) * stride
            if 0 <= last_start < input_end:  # no window starts in the end padding
                end_padding = last_start + size - input_end
            padding.append((start_padding, end_padding))
        return padding[0], padding[1]

    def _pad_input(self, x: Array, fill_value: float) -> Array:
        """Pad ``x`` with ``fill_value``, in its memory layout. Save ``padded_shape`` and ``input_index``."""
        *leading_shape, height, width = x.shape
        (top, bottom), (left, right) = self.compute_padding((height, width))
        self.padded_shape = (*leading_shape, top + height + bottom, left + width + right)
        self.input_index = (..., slice(top, top + height), slice(left, left + width))
        if self.padded_shape == x.shape:
            return x
        padded = np.empty_like(x, shape=self.padded_shape)
        padded[..., :top, :] = fill_value
        padded[..., top + height :, :] = fill_value
        padded[..., :left] = fill_value
        padded[..., left + width :] = fill_value
        padded[self.input_index] = x
        return padded

    def _count_padded_elements(self) -> int:
        """Return the size of the padded copy of one sample, or 0 if there is no padding."""
        shape = self.input_shape or ()
        input_size = get_image_size(shape)
        window = replace(self.window, padding=self.compute_padding(input_size))
        if window.padding == NO_PADDING:
            return 0
        return shape[0] * math.prod(window.compute_padded_size(input_size))

    def _get_window_views(self, x: Array, axis: int) -> list[Array]:
        """Return views of ``x``, of which view k holds element k of every window along ``axis``."""
        size = self.window.size[axis]
        stride = self.window.stride[axis]
        if x.shape[axis] < size:
            axis_name = ("height", "width")[axis]
            raise ValueError(
                f"size={size} exceeds the input {axis_name} of {x.shape[axis]}. Reduce size or remove a pooling layer."
            )
        span = (x.shape[axis] - size) // stride * stride + 1
        if axis == WIDTH_AXIS:
            return [x[..., k : k + span : stride] for k in range(size)]
        return [x[..., k : k + span : stride, :] for k in range(size)]

    def _sum_windows(self, x: Array, axis: int) -> Array:
        total, *other_views = self._get_window_views(x, axis)
        for view in other_views:
            total = total + view
        return total

    def flops(self) -> int:
        return math.prod(self.window.size) * math.prod(self.output_shape)
