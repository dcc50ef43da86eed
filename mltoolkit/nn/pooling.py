"""Pooling and upsampling layers. A 2-D window is processed along the width, and then along the height."""

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.arguments import check_flag
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.window_layer import HEIGHT_AXIS, WIDTH_AXIS, WindowLayer, match_memory_layout
from mltoolkit.utils.arrays import Array, Shape


class MaxPool2d(WindowLayer):
    """The maximum of each window. Its gradient goes to the first element that has that value.

    ``stride`` defaults to ``size``. ``padding`` has the forms of ``Conv2d``'s, and is never the maximum.
    ``ceil_mode=True`` keeps a partial window at the end of each axis.
    """

    stackable = True

    def forward(self, x: Array) -> Array:
        x = self._pad_input(x, -np.inf)
        width_pooled, self.width_argmax = self._compute_max_and_argmax(x, WIDTH_AXIS)
        y, self.height_argmax = self._compute_max_and_argmax(width_pooled, HEIGHT_AXIS)
        return y

    def input_grad(self, dy: Array) -> Array:
        dy = match_memory_layout(dy, self.height_argmax)
        dy = self._scatter_grad(dy, self.height_argmax, self.width_argmax.shape, HEIGHT_AXIS)
        return self._scatter_grad(dy, self.width_argmax, self.padded_shape, WIDTH_AXIS)[self.input_index]

    def run_inference(self, x: Array) -> Array:
        """No gradient needs the argmax. The height comes first, because its rows are contiguous."""
        if type(self) is not MaxPool2d:
            return super().run_inference(x)
        y = self._pad_input(x, -np.inf)
        for axis in HEIGHT_AXIS, WIDTH_AXIS:
            y = reduce(np.maximum, self._get_window_views(y, axis))
        self.clear_saved_tensors()
        return y

    def _compute_max_and_argmax(self, x: Array, axis: int) -> tuple[Array, Array]:
        """Return each window's maximum along ``axis``, and its index in the window (boolean up to size 2)."""
        views = self._get_window_views(x, axis)
        if len(views) == 1:
            return views[0], np.zeros_like(views[0], bool)
        argmax = views[1] > views[0]
        maximum = np.maximum(views[0], views[1])
        for index in range(2, len(views)):
            candidate = (views[index] > maximum).astype(np.min_scalar_type(index))
            candidate *= index
            argmax = np.maximum(argmax, candidate, out=candidate)  # indices increase, and np.where is much slower
            np.maximum(maximum, views[index], out=maximum)
        return maximum, argmax

    def _scatter_grad(self, dy: Array, argmax: Array, shape: Shape, axis: int) -> Array:
        """Return an array of ``shape`` with ``dy`` at each window's ``argmax`` along ``axis``, and 0 elsewhere."""
        if self.window.size[axis] == self.window.stride[axis] == 1:
            return dy
        has_disjoint_pairs = self.window.size[axis] == 2 and self.window.stride[axis] == 2
        if has_disjoint_pairs and shape[axis] % 2 == 0:
            dx = np.empty_like(dy, shape=shape)  # every element is assigned below
        else:
            dx = np.zeros_like(dy, shape=shape)
        views = self._get_window_views(dx, axis)

        if has_disjoint_pairs:  # the common case: the second element gets argmax·dy, and the first gets the rest
            grad = argmax.astype(dy.dtype)
            grad *= dy
            views[1][...] = grad
            views[0][...] = np.subtract(dy, grad, out=grad)
        else:
            for index, view in enumerate(views):
                grad = (argmax == index).astype(dy.dtype)
                grad *= dy
                view += grad
        return dx

    def get_workspace_size(self, backward: bool) -> int:
        input_element_count = math.prod(self.input_shape or ())
        if backward:
            return input_element_count + self._count_padded_elements()
        return input_element_count // 2 + self._count_padded_elements()


class AvgPool2d(WindowLayer):
    """The mean of each window. The other arguments are those of ``MaxPool2d``.

    ``padding`` adds zeros, which count toward the mean unless ``count_include_pad=False``.
    The part of a ``ceil_mode`` window beyond the padding never counts.
    """

    stackable = True

    def __init__(
        self,
        size: Any = 2,
        stride: Any = None,
        padding: Any = 0,
        *,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(size, stride, padding, ceil_mode=ceil_mode)
        self.count_include_pad = check_flag("count_include_pad", count_include_pad)

    def forward(self, x: Array) -> Array:
        self.input_size = (x.shape[-2], x.shape[-1])
        width_sums = self._sum_windows(self._pad_input(x, 0), WIDTH_AXIS)
        return self._divide_by_counts(self._sum_windows(width_sums, HEIGHT_AXIS))

    def input_grad(self, dy: Array) -> Array:
        dy = self._divide_by_counts(dy)
        width_pooled_shape = (*self.padded_shape[:-1], dy.shape[-1])
        dy = self._scatter_grad(dy, width_pooled_shape, HEIGHT_AXIS)
        return self._scatter_grad(dy, self.padded_shape, WIDTH_AXIS)[self.input_index]

    def _divide_by_counts(self, values: Array) -> Array:
        """Divide each window's value by the number of elements in its mean."""
        if self.padded_shape[-2:] == self.input_size:
            return values / math.prod(self.window.size)
        row_counts = self._count_window_elements(HEIGHT_AXIS, values.shape[HEIGHT_AXIS])
        column_counts = self._count_window_elements(WIDTH_AXIS, values.shape[WIDTH_AXIS])
        counts = np.outer(row_counts, column_counts).astype(values.dtype)
        return np.divide(values, counts, out=np.empty_like(values))

    def _count_window_elements(self, axis: int, window_count: int) -> Array:
        start_padding, end_padding = self.window.padding[axis]
        counted_start = 0
        counted_stop = self.input_size[axis]
        if self.count_include_pad:
            counted_start -= start_padding
            counted_stop += end_padding
        starts = np.arange(window_count) * self.window.stride[axis] - start_padding
        return np.minimum(starts + self.window.size[axis], counted_stop) - np.maximum(starts, counted_start)

    def get_workspace_size(self, backward: bool) -> int:
        return self._count_padded_elements()

    def _scatter_grad(self, dy: Array, shape: Shape, axis: int) -> Array:
        """Return an array of ``shape`` with ``dy`` added to every element of its window along ``axis``."""
        dx = np.zeros_like(dy, shape=shape)
        for view in self._get_window_views(dx, axis):
            view += dy
        return dx


class MaxPool1d(MaxPool2d):
    """``MaxPool2d`` over time, for signals (C, L) or sequences (T, F). ``padding`` may be a (left, right) pair."""

    stackable = True
    input_ndim = 2

    def forward(self, x: Array) -> Array:
        return super().forward(x[..., None, :])[..., 0, :]

    def input_grad(self, dy: Array) -> Array:
        return super().input_grad(dy[..., None, :])[..., 0, :]


class AvgPool1d(AvgPool2d):
    """``AvgPool2d`` over time, for signals (C, L) or sequences (T, F). ``padding`` may be a (left, right) pair."""

    stackable = True
    input_ndim = 2

    def forward(self, x: Array) -> Array:
        return super().forward(x[..., None, :])[..., 0, :]

    def input_grad(self, dy: Array) -> Array:
        return super().input_grad(dy[..., None, :])[..., 0, :]


class Upsample(WindowLayer):
    """Repeat each pixel ``size`` times in each direction."""

    stackable = True

    def __init__(self, size: Any = 2) -> None:
        super().__init__(size)

    def build(self, shape: Shape, rng: RandomState) -> None:
        channel_count, height, width = shape
        check_sample_size("output", (channel_count, height * self.window.size[0], width * self.window.size[1]))

    def forward(self, x: Array) -> Array:
        *leading_shape, height, width = x.shape
        y = np.empty_like(x, shape=(*leading_shape, height * self.window.size[0], width * self.window.size[1]))
        first_rows, *other_rows = self._get_window_views(y, HEIGHT_AXIS)
        for view in self._get_window_views(first_rows, WIDTH_AXIS):
            view[...] = x
        for rows in other_rows:
            rows[...] = first_rows
        return y

    def input_grad(self, dy: Array) -> Array:
        sums = self._sum_windows(dy, HEIGHT_AXIS)
        return self._sum_windows(sums, WIDTH_AXIS)

    def flops(self) -> int:
        return math.prod(self.output_shape)


class GlobalAvgPool(Layer):
    """Each channel's mean over its spatial axes: (C, H, W) or (C, L) → (C). Later layers then fit any image size.

    On a sequence the mean is over time: (T, F) → (F). ``sequence=True`` declares that the input is one, where
    neither ``layout=`` nor an earlier layer does. ``sequence=False`` always keeps the first axis.
    """

    stackable = True
    pooled_axes: Shape  # the axes that are pooled

    def __init__(self, *, sequence: bool | None = None) -> None:
        if sequence not in (None, True, False):
            raise ValueError(f"sequence must be True, False or None; got {sequence!r}.")
        self.sequence = sequence

    def build(self, shape: Shape, rng: RandomState) -> None:
        if len(shape) < 2:
            raise ValueError(f"it expects images or sequences, and got samples shaped {shape}.")
        if self.sequence:
            self.pooled_axes = (-2,)
        else:
            self.pooled_axes = tuple(range(1 - len(shape), 0))

    def forward(self, x: Array) -> Array:
        self.x = x
        return x.mean(axis=self.pooled_axes)

    def input_grad(self, dy: Array) -> Array:
        scale = dy.size / self.x.size  # 1 / the number of elements in each mean
        dx = np.broadcast_to(np.expand_dims(dy * scale, self.pooled_axes), self.x.shape)
        return match_memory_layout(dx, self.x)


class GlobalMaxPool(GlobalAvgPool):
    """Each channel's maximum. Tied maxima receive equal fractions of the gradient."""

    stackable = True

    def forward(self, x: Array) -> Array:
        self.x = x
        return x.max(axis=self.pooled_axes)

    def input_grad(self, dy: Array) -> Array:
        maximum = self.x.max(axis=self.pooled_axes, keepdims=True)
        dx = (self.x == maximum).astype(dy.dtype)
        tie_count = dx.sum(axis=self.pooled_axes)
        dx *= np.expand_dims(dy / tie_count, self.pooled_axes)
        return dx
