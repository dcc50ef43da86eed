"""Resize and crop an image to the size that a model takes."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mltoolkit.utils.validation import check_choice, check_int_pair, check_positive

if TYPE_CHECKING:
    from PIL.Image import Image

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
MAX_SIDE_LENGTH = 4096


@dataclass(frozen=True)
class ImageResize:
    """Scale an image, keeping its aspect ratio, until it just covers ⌊size / crop_fraction⌋. Then crop the center."""

    size: tuple[int, int]  # (height, width)
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_int_pair("size", self.size, 1))
        if max(self.size) > MAX_SIDE_LENGTH:
            raise ValueError(f"size must be at most {MAX_SIDE_LENGTH} pixels a side; got {self.size}.")
        if check_positive("crop_fraction", self.crop_fraction) > 1:
            raise ValueError(f"crop_fraction must be at most 1; got {self.crop_fraction}.")
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)

    def compute_scaled_size(self, height: int, width: int) -> tuple[int, int]:
        """The (height, width) of an image after scaling and before cropping."""
        min_height = math.floor(self.size[0] / self.crop_fraction)
        min_width = math.floor(self.size[1] / self.crop_fraction)
        if min_height * width >= min_width * height:
            return min_height, min_height * width // height
        return min_width * height // width, min_width

    def apply(self, image: "Image") -> "Image":
        from PIL.Image import Resampling

        height, width = self.size
        scaled_height, scaled_width = self.compute_scaled_size(image.height, image.width)
        top = round((scaled_height - height) / 2)
        left = round((scaled_width - width) / 2)
        resampling = Resampling[self.interpolation.upper()]
        if scaled_height * scaled_width <= MAX_SIDE_LENGTH**2:
            scaled = image.resize((scaled_width, scaled_height), resampling)
            return scaled.crop((left, top, left + width, top + height))
        # With an extreme aspect ratio, only the cropped region is scaled. That can change a pixel's rounding.
        box = (
            left * image.width / scaled_width,
            top * image.height / scaled_height,
            (left + width) * image.width / scaled_width,
            (top + height) * image.height / scaled_height,
        )
        return image.resize((width, height), resampling, box)
