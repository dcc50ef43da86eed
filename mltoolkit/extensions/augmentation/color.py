"""Brightness, contrast and saturation, as Pillow's ImageEnhance defines them."""

import numpy as np

from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.utils.arrays import Array

COLOR_DRAW_COUNT = 3


def adjust_colors(pixels: Array, augment: Augment, draws: Array, pixel_range: tuple[float, float]) -> Array:
    """Each adjustment of ``pixels`` (N, C, H, W) is  clip(base + factor·(pixel − base)),  factor = 1 + strength·draw.

    The base is black for brightness, the image's mean gray level for contrast, and the pixel's for saturation.
    ``draws`` (N, 3) is uniform in (−1, 1). An image that exceeds ``pixel_range`` is clipped to its own range.
    """
    black, white = pixel_range
    low = np.minimum(pixels.min(axis=(1, 2, 3), keepdims=True), black)
    high = np.maximum(pixels.max(axis=(1, 2, 3), keepdims=True), white)
    strengths = np.array([augment.brightness, augment.contrast, augment.saturation])
    factors = (1 + strengths * draws).astype(pixels.dtype).T[:, :, None, None, None]

    def blend_pixels(values: Array, base: Array | float, factor: Array) -> Array:
        return np.asarray(np.clip(base + factor * (values - base), low, high))

    if augment.brightness:
        pixels = blend_pixels(pixels, black, factors[0])
    if augment.contrast:
        mean_gray = _convert_to_gray(pixels).mean(axis=(1, 2, 3), keepdims=True)
        pixels = blend_pixels(pixels, mean_gray, factors[1])
    if augment.saturation:
        pixels = blend_pixels(pixels, _convert_to_gray(pixels), factors[2])
    return pixels


def _convert_to_gray(pixels: Array) -> Array:
    """The ITU-R 601 luma of RGB images, or else the mean of the channels."""
    if pixels.shape[1] == 3:
        return 0.299 * pixels[:, 0:1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:3]
    return np.asarray(pixels.mean(axis=1, keepdims=True))
