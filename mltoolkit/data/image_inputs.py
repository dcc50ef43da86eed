"""Convert the images that a user passes to a model: paths, directories, PIL images and arrays."""

import sys
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.image_array import ImageArray
from mltoolkit.data.image_files import find_image_files, is_image_path
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.scaler import MIN_UNNORMALIZED_PEAK
from mltoolkit.utils.arrays import Array

CHANNEL_COUNTS = (1, 3, 4)  # grayscale, RGB and RGBA


def is_image_source(x: Any) -> bool:
    """Whether ``x`` is an ImageArray, or one or several image paths, directories or PIL images."""
    if isinstance(x, list | tuple | pd.Series | np.ndarray) and getattr(x, "ndim", 1) == 1 and len(x):
        x = next(iter(x))
    if isinstance(x, str | PathLike):
        path = Path(x).expanduser()
        return is_image_path(path) or path.is_dir()
    return isinstance(x, ImageArray) or _is_pil_image(x)


def _is_pil_image(x: Any) -> bool:
    module = sys.modules.get("PIL.Image")  # no image exists before Pillow is imported
    return module is not None and isinstance(x, module.Image)


def list_image_sources(x: Any) -> list[Any]:
    """The paths and PIL images of ``x``. A directory is replaced with the image files in and below it."""
    if isinstance(x, str | PathLike) or _is_pil_image(x):
        x = [x]
    sources = []
    for item in x:
        if _is_pil_image(item):
            item.load()  # loading is not thread-safe
            sources.append(item)
        elif isinstance(item, str | PathLike):
            sources += _expand_path(Path(item).expanduser())
        else:
            raise TypeError(f"x mixes image paths or PIL images with a {type(item).__name__}. Pass one kind.")
    return sources


def _expand_path(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"The image {path} does not exist.")
    if not path.is_dir():
        return [path]
    paths = list(find_image_files(path))
    if not paths:
        raise ValueError(f"The directory {path} has no image files.")
    return paths


def convert_images(x: Any, resize: ImageResize, channel_count: int) -> Any:
    """``x`` as uint8 images shaped (N, ``channel_count``, *``resize.size``). Conversion is deferred until indexing."""
    if isinstance(x, ImageArray):
        return replace(x, resize=resize, channel_count=channel_count)
    if isinstance(x, str | PathLike) or is_image_source(x):
        sources = list_image_sources(x)
        return ImageArray(sources, np.arange(len(sources)), resize, channel_count)
    if isinstance(x, list | tuple) and all(np.ndim(item) == 3 or hasattr(item, "shape") for item in x):
        batches = [_convert_to_channels_last(np.asarray(item)[None]) for item in x]  # their sizes may differ
    else:
        x = np.asarray(x)
        if x.dtype == np.uint8 and x.shape[1:] == (channel_count, *resize.size):
            return x
        is_single_image = x.ndim == 2 or (x.ndim == 3 and _has_channel_axis(x.shape, channel_count))
        if is_single_image:
            x = x[None]
        batches = [_convert_to_channels_last(x)]
    sources = [image for batch in batches for image in batch]
    return ImageArray(sources, np.arange(len(sources)), resize, channel_count, _infer_pixel_factor(batches))


def _has_channel_axis(shape: tuple[int, ...], channel_count: int) -> bool:
    """Whether an array with three axes is one image, and not several grayscale images."""
    if shape[2] in CHANNEL_COUNTS:
        return True
    return shape[0] == channel_count


def _convert_to_channels_last(x: Array) -> Array:
    if x.dtype.kind in "biuf" and 0 not in x.shape[1:]:
        if x.ndim == 3:
            return x[..., None]
        if x.ndim == 4 and x.shape[1] in CHANNEL_COUNTS:
            return x.transpose(0, 2, 3, 1)
        if x.ndim == 4 and x.shape[3] in CHANNEL_COUNTS:
            return x
    raise ValueError(
        "The model takes image paths, PIL images, or pixels shaped (N, C, H, W), (N, H, W, C) or (N, H, W) with "
        f"1, 3 or 4 channels; got {x.dtype} shaped {x.shape}."
    )


def _infer_pixel_factor(batches: list[Array]) -> int:
    """255 for floats in 0..1, and 1 for pixels in 0..255. Raise ValueError for any other range."""
    factors = set()
    for batch in batches:
        if batch.dtype == np.uint8 or not batch.size:
            continue
        minimum = float(batch.min())
        maximum = float(batch.max())
        is_integer = batch.dtype.kind in "iu"
        if minimum == maximum == 0:
            continue
        if minimum >= 0 and maximum <= 1 and not is_integer:
            factors.add(255)
        elif minimum >= 0 and maximum <= 255 and (is_integer or maximum >= MIN_UNNORMALIZED_PEAK):
            factors.add(1)
        else:
            raise ValueError(
                f"The pixel values of x span {minimum:.4g}..{maximum:.4g}. Pass pixels in 0..255 or floats in 0..1, "
                "without normalizing them: the model scales its input itself."
            )
    if len(factors) > 1:
        raise ValueError("x mixes images in 0..1 with images in 0..255. Convert them to one range.")
    return max(factors, default=1)
