"""Flips, crops, shifts and rotations, composed into one affine map so that an image is resampled once."""

import numpy as np

from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.utils.arrays import Array

GEOMETRY_DRAW_COUNT = 8


def create_affine_maps(augment: Augment, draws: Array, aspect_ratio: float) -> Array:
    """Convert ``draws`` (N, 8), uniform in (−1, 1), to matrices [A | b] shaped (N, 2, 3).

    The output at p = (x, y) is the input at A·p + b. The origin is the image's center, and the unit is its width.
    ``aspect_ratio`` is height / width.

        A = √area · rotation(angle) · diag(±1, ±1),    b = crop offset + shift
    """
    signs = np.ones((len(draws), 2))
    if augment.flip in (True, "horizontal", "both"):
        signs[:, 0] = np.sign(draws[:, 0])
    if augment.flip in ("vertical", "both"):
        signs[:, 1] = np.sign(draws[:, 1])
    area = 1 - (1 - augment.crop) * (draws[:, 2] + 1) / 2
    side = np.sqrt(area)[:, None]
    angle = np.radians(augment.rotate) * draws[:, 3]
    crop_offset = (1 - side) / 2 * draws[:, 4:6]
    shift = augment.shift * side * draws[:, 6:8]

    maps = np.empty((len(draws), 2, 3))
    maps[:, 0, :2] = side * signs * np.column_stack([np.cos(angle), -np.sin(angle)])
    maps[:, 1, :2] = side * signs * np.column_stack([np.sin(angle), np.cos(angle)])
    maps[:, :, 2] = (crop_offset + shift) * [1, aspect_ratio]
    return maps


def resample_images(images: Array, maps: Array, fill: Array | None = None, *, nearest: bool = False) -> Array:
    """Apply one affine map to each of ``images`` (N, C, H, W), with bilinear or nearest-neighbor interpolation.

    ``fill`` (C, 1, 1) is the value outside the image. None repeats the edge.
    """
    sample_count, channel_count, height, width = images.shape
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge")
    if fill is not None:
        padded[:, :, [0, -1], :] = fill
        padded[:, :, :, [0, -1]] = fill
    x = _compute_coordinates(maps[:, 0], images, width)
    y = _compute_coordinates(maps[:, 1], images, height)
    if nearest:
        x = np.rint(x)
        y = np.rint(y)
    left = np.minimum(np.floor(x), width)
    top = np.minimum(np.floor(y), height)
    x_weight = x - left
    y_weight = y - top

    row_stride = width + 2
    channel_stride = (height + 2) * row_stride
    indices = top.astype(np.intp) * row_stride + left.astype(np.intp)  # of the top left neighbor in channel 0
    indices += np.arange(sample_count)[:, None, None] * channel_count * channel_stride
    output = np.empty(images.shape, images.dtype)
    pixels = padded.ravel()
    for channel in range(channel_count):
        start = channel * channel_stride
        upper = _interpolate_row(pixels[start:], indices, x_weight)
        lower = _interpolate_row(pixels[start + row_stride :], indices, x_weight)
        output[:, channel] = upper + y_weight * (lower - upper)
    return output


def _compute_coordinates(coefficients: Array, images: Array, axis_size: int) -> Array:
    """The source coordinate (N, H, W) along one axis of the padded image. ``coefficients`` is a row of each map."""
    height, width = images.shape[2:]
    x = np.arange(width) - (width - 1) / 2
    y = np.arange(height)[:, None] - (height - 1) / 2
    x_factor, y_factor, offset = coefficients.T[:, :, None, None]
    column_terms = x_factor * x + offset * width + (axis_size + 1) / 2
    coordinates = column_terms.astype(images.dtype) + (y_factor * y).astype(images.dtype)
    return np.asarray(np.clip(coordinates, 0, axis_size + 1))


def _interpolate_row(pixels: Array, indices: Array, weight: Array) -> Array:
    left = pixels.take(indices)
    right = pixels[1:].take(indices)
    return left + weight * (right - left)
