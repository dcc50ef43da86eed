"""Apply an ``Augment`` to preprocessed images, and its geometry to targets that are images."""

import math
from functools import cached_property

import numpy as np

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.layouts import IMAGE_LAYOUTS, LAYOUTS
from mltoolkit.data.lazy_array import BLOCK_BYTES, LazyArray
from mltoolkit.data.targets import LabelEncoder, Targets, TargetScaler
from mltoolkit.extensions.augmentation.color import COLOR_DRAW_COUNT, adjust_colors
from mltoolkit.extensions.augmentation.geometry import GEOMETRY_DRAW_COUNT, create_affine_maps, resample_images
from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.training.batches import unpack_targets
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.rng import create_bit_generator

DRAW_COUNT = GEOMETRY_DRAW_COUNT + COLOR_DRAW_COUNT  # for each sample
RANGE_SAMPLE_COUNT = 256  # the training images from which the pixel range is estimated


def draw_parameters(sample_count: int, seed: int, *substream_ids: int) -> Array:
    """A row of nonzero values, uniform in (−1, 1), for each sample. It is a pure function of the arguments."""
    bits = create_bit_generator(seed, "augment", *substream_ids).random_raw(sample_count * DRAW_COUNT)
    draws = ((bits >> 48) + 0.5) / 2**15 - 1
    return draws.reshape(sample_count, DRAW_COUNT)


class Augmenter:
    """An ``Augment``, validated for the preprocessing ``inputs`` and ``targets`` and the training ``images``."""

    def __init__(self, augment: Augment, inputs: FeaturePreprocessor, targets: Targets, images: LazyArray) -> None:
        if inputs.layout not in IMAGE_LAYOUTS:
            raise ValueError(
                f"augment= needs images, but the model reads samples shaped {inputs.raw_shape} as "
                f"{LAYOUTS[inputs.layout][1]}. Remove augment=, or pass shape= or layout= to the Dataset."
            )
        self.augment = augment
        self.inputs = inputs
        self.images = images
        channel_count, height, width = _add_channel_axis(images.shape)
        self.aspect_ratio = height / width
        if augment.saturation and channel_count != 3:
            raise ValueError(f"saturation needs RGB images; the channel count is {channel_count}. Remove saturation=.")
        self.is_mask = not isinstance(targets, TargetScaler)
        self.target_shape: Shape | None = None  # (C, H, W), if the targets are transformed too
        if augment.has_geometry and not isinstance(targets, LabelEncoder):
            self.target_shape = self._resolve_target_shape(targets)

    def _resolve_target_shape(self, targets: Targets) -> Shape | None:
        channel_count, height, width = _add_channel_axis(self.images.shape)
        advice = "Shape y as images, or use only brightness, contrast and saturation."
        if targets.task not in ("regression", "multilabel"):
            raise ValueError(f"augment= cannot apply its geometry to the targets of {targets.task}. {advice}")
        target_shape = getattr(targets, "target_shape", None)
        if target_shape is None or target_shape.layout == "NF":
            if targets.output_dim in (height * width, channel_count * height * width):
                raise ValueError(f"augment= cannot apply its geometry to flat targets with a value per pixel. {advice}")
            return None
        shape = _add_channel_axis(target_shape.network_shape)
        if target_shape.layout not in IMAGE_LAYOUTS or shape[1] * width != shape[2] * height:
            raise ValueError(
                f"augment= cannot apply its geometry to targets shaped {target_shape.shape}, which are not images "
                f"with the aspect ratio of x, {height}×{width}. {advice}"
            )
        if self.augment.fill != "edge":
            raise ValueError(f'augment= with image targets needs fill="edge"; got fill={self.augment.fill!r}.')
        return shape

    @cached_property
    def pixel_range(self) -> tuple[float, float]:
        """Black and white: 0 and 255 for decoded images, or else the range of some training images, and of 0."""
        if self.inputs.image_resize is not None:
            return 0.0, 255.0
        stride = math.ceil(self.images.sample_count / RANGE_SAMPLE_COUNT)
        subset = self.images.subset(np.arange(0, self.images.sample_count, stride))
        black = 0.0
        white = 0.0
        for batch in subset.iter_batches(max(1, BLOCK_BYTES // subset.sample_bytes)):
            pixels = self.convert_to_pixels(batch)
            black = min(black, float(pixels.min()))
            white = max(white, float(pixels.max()))
        return black, white

    def convert_to_pixels(self, x: Array) -> Array:
        """Invert the scaling: pixel = x·scale + mean, shaped (N, C, H, W)."""
        scaler = self.inputs.scaler
        images = x.reshape(len(x), *_add_channel_axis(x.shape[1:]))
        return images * scaler.scale.astype(x.dtype) + scaler.mean.astype(x.dtype)

    def _scale_pixels(self, pixels: Array) -> Array:
        scaler = self.inputs.scaler
        return (pixels - scaler.mean.astype(pixels.dtype)) / scaler.scale.astype(pixels.dtype)

    def transform_images(self, x: Array, draws: Array) -> Array:
        """Augment preprocessed images in blocks, which bounds the temporary arrays. ``draws`` has a row for each."""
        output = np.empty(x.shape, x.dtype)
        block_size = max(1, BLOCK_BYTES // self.images.sample_bytes)
        for start in range(0, len(x), block_size):
            block = slice(start, start + block_size)
            output[block] = self._transform_block(x[block], draws[block])
        return output

    def _transform_block(self, x: Array, draws: Array) -> Array:
        """Color comes first, so that it does not change the fill value."""
        augment = self.augment
        images = x.reshape(len(x), *_add_channel_axis(x.shape[1:]))
        if augment.has_color:
            pixels = adjust_colors(self.convert_to_pixels(x), augment, draws[:, GEOMETRY_DRAW_COUNT:], self.pixel_range)
            images = self._scale_pixels(pixels)
        if augment.has_geometry:
            fill = None
            if augment.fill != "edge":
                fill = self._scale_pixels(np.array(augment.fill, x.dtype))
            maps = create_affine_maps(augment, draws, images.shape[2] / images.shape[3])
            images = resample_images(images, maps, fill)
        return images.reshape(x.shape)

    def transform_targets(self, targets: Array, draws: Array) -> Array:
        """Apply the geometry to targets that are images. Masks stay binary, and sample weights are unchanged."""
        if self.target_shape is None or not len(targets):
            return targets
        output = targets.copy()
        values = unpack_targets(output)
        images = values.reshape(len(values), *self.target_shape).astype(np.promote_types(values.dtype, np.float32))
        maps = create_affine_maps(self.augment, draws, self.aspect_ratio)
        values[...] = resample_images(images, maps, nearest=self.is_mask).reshape(values.shape)
        return output


def _add_channel_axis(shape: Shape) -> Shape:
    """(H, W) → (1, H, W). A shape with three axes is unchanged."""
    return (1, *shape)[-3:]
