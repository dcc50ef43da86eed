"""2-D convolution and its gradients, as matrix products.

Layers pass images shaped (..., B, C, H, W), but their memory layout is (..., H, C, W, B), called HCWB here.
With the batch axis innermost, every copy and every elementwise operation runs over long contiguous rows.
numpy preserves the layout through elementwise operations, so other layers need not handle it.

Windows are unfolded along the width only. The kh input rows of one output row are then adjacent in
memory, and form that row's matrix with no further copy (Cho and Brand 2017).

With dilation along the height, a window's rows are not adjacent. They are copied so that they are, which gives
an undilated convolution whose stride is kh.

kh and kw are the kernel's height and width. H′ and W′ are the output's.
"""

import numpy as np

from mltoolkit.nn.windows import NO_PADDING, Padding, Pair, Window
from mltoolkit.utils.arrays import Array

MAX_CHUNK_ELEMENTS = 2**18  # a temporary array of this size stays in the CPU cache
MIN_JOINED_UNITS = 128  # see _multiply_joined_rows


def to_hcwb(x: Array) -> Array:
    """(..., B, C, H, W) → (..., H, C, W, B), as a view."""
    n = x.ndim - 4  # the number of stack axes
    return x.transpose(*range(n), n + 2, n + 1, n + 3, n)


def to_bchw(x: Array) -> Array:
    """(..., H, C, W, B) → (..., B, C, H, W), as a view."""
    n = x.ndim - 4  # the number of stack axes
    return x.transpose(*range(n), n + 3, n + 1, n, n + 2)


def pad_images(x: Array, padding: Padding) -> Array:
    """Return contiguous HCWB images, padded with zeros."""
    if padding == NO_PADDING:
        return np.ascontiguousarray(x)
    (top, bottom), (left, right) = padding
    *stack_shape, height, channel_count, width, batch_size = x.shape
    padded = np.zeros((*stack_shape, top + height + bottom, channel_count, left + width + right, batch_size), x.dtype)
    padded[..., top : top + height, :, left : left + width, :] = x
    return padded


def unfold_images(x: Array, window: Window, groups: int) -> Array:
    """Pad the HCWB images ``x``, and unfold them for ``conv2d`` and ``conv2d_weight_grad``."""
    padded = pad_images(x, window.padding)
    if window.dilation[0] > 1:
        output_height, _ = window.compute_output_size((x.shape[-4], x.shape[-2]))
        window_starts = np.arange(output_height) * window.stride[0]
        row_indices = window_starts[:, None] + np.arange(window.size[0]) * window.dilation[0]
        padded = padded.take(row_indices.ravel(), axis=-4)
    return unfold_width(padded, window.size[1], window.stride[1], groups, window.dilation[1])


def unfold_width(x: Array, kernel_width: int, stride: int, groups: int, dilation: int = 1) -> Array:
    """(..., H, C, W, B) → (..., groups, H, kw, C/groups, W′, B): a shifted copy for each column of the kernel."""
    *stack_shape, height, channel_count, width, batch_size = x.shape
    *stack_strides, row_stride, channel_stride, column_stride, sample_stride = x.strides
    channels_per_group = channel_count // groups
    output_width = (width - dilation * (kernel_width - 1) - 1) // stride + 1
    shape = (*stack_shape, groups, height, kernel_width, channels_per_group, output_width, batch_size)
    byte_strides = (
        *stack_strides,
        channel_stride * channels_per_group,
        row_stride,
        column_stride * dilation,
        channel_stride,
        column_stride * stride,
        sample_stride,
    )
    return np.ascontiguousarray(np.ndarray(shape, x.dtype, x, strides=byte_strides))


def _get_window_matrices(unfolded: Array, kernel_height: int, stride: int) -> Array:
    """Return a matrix for each output row, as overlapping views: (..., groups, H′, kh·kw·C/groups, W′·B)."""
    *leading_shape, height, kernel_width, channels_per_group, output_width, batch_size = unfolded.shape
    output_height = (height - kernel_height) // stride + 1
    window_size = kernel_height * kernel_width * channels_per_group
    shape = (*leading_shape, output_height, window_size, output_width * batch_size)
    row_bytes = output_width * batch_size * unfolded.itemsize
    matrix_stride = stride * kernel_width * channels_per_group * row_bytes
    byte_strides = (*unfolded.strides[:-5], matrix_stride, row_bytes, unfolded.itemsize)
    return np.ndarray(shape, unfolded.dtype, unfolded, strides=byte_strides)


def _get_unfolded_stride(window: Window) -> int:
    """Return the number of rows from one window to the next, in the result of ``unfold_images``."""
    if window.dilation[0] > 1:
        return window.size[0]
    return window.stride[0]


def _split_groups(y: Array, groups: int) -> Array:
    """(..., H, U, W, B) → (..., groups, H, U/groups, W·B)"""
    return y.reshape(*y.shape[:-3], groups, y.shape[-3] // groups, -1).swapaxes(-4, -3)


def conv2d(unfolded: Array, kernel: Array, window: Window) -> Array:
    """y[h, u, w] = Σᵢⱼ꜀ x[h·s + i·d, c, w·s + j·d]·kernel[i, j, c, u], for a kernel (..., kh, kw, C/groups, U).

    ``unfolded`` comes from ``unfold_images``. s is the stride, and d is the dilation.
    """
    groups = unfolded.shape[-6]
    *kernel_stack_shape, kernel_height, _, _, units = kernel.shape
    windows = _get_window_matrices(unfolded, kernel_height, _get_unfolded_stride(window))
    filters = kernel.reshape(*kernel_stack_shape, -1, units).mT
    stack_shape = np.broadcast_shapes(unfolded.shape[:-6], kernel.shape[:-4])
    y = np.empty((*stack_shape, windows.shape[-3], units, *unfolded.shape[-2:]), unfolded.dtype)
    if groups == 1 and units >= max(MIN_JOINED_UNITS, windows.shape[-1]) and isinstance(filters, np.ndarray):
        _multiply_joined_rows(filters.astype(y.dtype, copy=False), windows[..., 0, :, :, :], y)
        return y
    filters = filters.astype(y.dtype, order="C").reshape(*kernel_stack_shape, groups, 1, units // groups, -1)
    np.matmul(filters, windows, out=_split_groups(y, groups))
    return y


def _multiply_joined_rows(filters: Array, windows: Array, y: Array) -> None:
    """Fill ``y`` from one product for all output rows.

    Each product reads all filters. If they are larger than a row's matrix, copying the rows together costs less.
    """
    columns = windows.swapaxes(-3, -2)  # (..., kh·kw·C, H′, W′·B)
    product = filters @ columns.reshape(*columns.shape[:-2], -1)
    y[...] = product.reshape(*product.shape[:-1], -1, *y.shape[-2:]).swapaxes(-4, -3)


def conv2d_weight_grad(unfolded: Array, dy: Array, window: Window) -> Array:
    """∂loss/∂kernel of ``conv2d``: each window times its output's gradient, summed over positions and samples."""
    kernel_height = window.size[0]
    groups, _, kernel_width, channels_per_group, _, _ = unfolded.shape[-6:]
    *stack_shape, _, units, _, _ = dy.shape
    windows = _get_window_matrices(unfolded, kernel_height, _get_unfolded_stride(window))
    grad_per_row = _split_groups(np.ascontiguousarray(dy), groups) @ windows.mT
    grad = grad_per_row.sum(axis=-3).reshape(*stack_shape, units, -1)  # (..., U, kh·kw·C/groups)
    return grad.mT.reshape(*stack_shape, kernel_height, kernel_width, channels_per_group, -1)


def conv2d_input_grad(dy: Array, kernel: Array, input_size: Pair, window: Window, groups: int) -> Array:
    """∂loss/∂x of ``conv2d``: each output's gradient, times the kernel, is added to its input window.

    Along the height, this is a convolution of dy with the flipped kernel. With a stride s, the rows
    phase, phase + s, ... of x are multiplied only by the rows phase, phase + s, ... of the kernel,
    so each phase is a separate convolution. Along the width, each kernel column's result is shifted and added.
    """
    if window.dilation[0] > 1:
        return _compute_dilated_input_grad(dy, kernel, input_size, window, groups)
    tiled_size = (dy.shape[-4] * window.size[0], dy.shape[-2] * window.size[1])
    if window == Window(window.size, stride=window.size) and input_size == tiled_size and groups == 1:
        return _compute_tiled_input_grad(dy, kernel)
    kernel_height, kernel_width, channels_per_group, units = kernel.shape[-4:]
    *stack_shape, _, _, output_width, batch_size = dy.shape
    height, width = input_size
    height_stride, width_stride = window.stride
    (top, _), (left, _) = window.padding
    padded_height, padded_width = window.compute_padded_size(input_size)
    dx = np.zeros((*stack_shape, padded_height, groups, channels_per_group, padded_width, batch_size), dy.dtype)

    for phase in range(min(height_stride, kernel_height)):
        flipped = kernel[..., phase::height_stride, :, :, :][..., ::-1, :, :, :]
        *kernel_stack_shape, flipped_height = flipped.shape[:-3]
        filter_count = kernel_width * channels_per_group
        filters = flipped.reshape(*kernel_stack_shape, flipped_height, filter_count, groups, units // groups)
        filters = filters.swapaxes(-4, -2).astype(dy.dtype, order="C")
        filters = filters.reshape(*kernel_stack_shape, groups, 1, filter_count, -1)

        row_padding = (flipped_height - 1, flipped_height - 1)
        unfolded = unfold_width(pad_images(dy, (row_padding, (0, 0))), 1, 1, groups)
        windows = _get_window_matrices(unfolded, flipped_height, 1)
        row_count = windows.shape[-3]
        dx_rows = dx[..., phase::height_stride, :, :, :, :].swapaxes(-5, -4)[..., :row_count, :, :, :]

        rows_per_chunk = max(1, MAX_CHUNK_ELEMENTS // (kernel_width * dx_rows[..., 0, :, :, :].size))
        for start in range(0, row_count, rows_per_chunk):
            rows = slice(start, start + rows_per_chunk)
            grads = filters @ windows[..., rows, :, :]
            grads = grads.reshape(*grads.shape[:-2], kernel_width, channels_per_group, output_width, batch_size)
            for kernel_column in range(kernel_width):
                first_column = kernel_column * window.dilation[1]
                columns = slice(first_column, first_column + output_width * width_stride, width_stride)
                dx_rows[..., rows, :, columns, :] += grads[..., kernel_column, :, :, :]

    dx = dx.reshape(*dx.shape[:-4], -1, *dx.shape[-2:])  # merge the groups: (..., H, C, W, B)
    return dx[..., top : top + height, :, left : left + width, :]


def _compute_tiled_input_grad(dy: Array, kernel: Array) -> Array:
    """The windows tile the input, so dx[h·kh + i, c, w·kw + j] = Σᵤ kernel[i, j, c, u]·dy[h, u, w], with no overlap."""
    *kernel_stack_shape, kernel_height, kernel_width, channel_count, units = kernel.shape
    output_height, _, output_width, batch_size = dy.shape[-4:]
    filters = kernel.reshape(*kernel_stack_shape, 1, -1, units).astype(dy.dtype, order="C")
    grads = filters @ np.ascontiguousarray(dy).reshape(*dy.shape[:-2], -1)
    stack_shape = grads.shape[:-3]
    height = output_height * kernel_height
    grads = grads.reshape(*stack_shape, height, kernel_width, channel_count * output_width, batch_size)
    dx = np.ascontiguousarray(grads.swapaxes(-3, -2))  # (..., H, C·W′, kw, B)
    return dx.reshape(*stack_shape, height, channel_count, output_width * kernel_width, batch_size)


def _compute_dilated_input_grad(dy: Array, kernel: Array, input_size: Pair, window: Window, groups: int) -> Array:
    """Compute the gradient of the rows that ``unfold_images`` copied, and add each to the row that it came from."""
    height, width = input_size
    kernel_height = window.size[0]
    output_height = dy.shape[-4]
    undilated_window = Window(
        size=window.size,
        stride=(kernel_height, window.stride[1]),
        padding=((0, 0), window.padding[1]),
        dilation=(1, window.dilation[1]),
    )
    row_grads = conv2d_input_grad(dy, kernel, (output_height * kernel_height, width), undilated_window, groups)

    padded_height, _ = window.compute_padded_size(input_size)
    dx = np.zeros((*row_grads.shape[:-4], padded_height, *row_grads.shape[-3:]), dy.dtype)
    for kernel_row in range(kernel_height):
        first_row = kernel_row * window.dilation[0]
        rows = slice(first_row, first_row + output_height * window.stride[0], window.stride[0])
        dx[..., rows, :, :, :] += row_grads[..., kernel_row::kernel_height, :, :, :]
    top = window.padding[0][0]
    return dx[..., top : top + height, :, :, :]
