"""Find image files, and decode them with Pillow."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".ppm", ".pgm", ".pbm", ".pnm"), "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".avif": "AVIF",
    ".heic": "HEIF",  # Pillow reads it only with a plugin. Without one, the file is reported as unreadable.
    ".heif": "HEIF",
}
IGNORED_NAMES = ("__MACOSX", "__pycache__", "@eaDir")
MAX_IMAGE_PIXELS = 80_000_000  # decoded pixels of one image
MAX_DECODING_THREADS = 4

Result = TypeVar("Result")


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in FORMATS_BY_SUFFIX


def list_visible_entries(directory: Path) -> list[Path]:
    """The entries of ``directory`` that are not hidden, in the same order on every platform."""
    names = [name for name in os.listdir(directory) if not name.startswith(".") and name not in IGNORED_NAMES]
    return [directory / name for name in sorted(names)]


def find_image_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The image files in and below ``directory``, sorted by name. A symbolic link to an ancestor is skipped."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    for path in list_visible_entries(directory):
        if path.is_dir():
            yield from find_image_files(path, (*ancestors, resolved))
        elif is_image_path(path):
            yield path


def map_in_threads(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Pillow releases the interpreter lock while it decodes and resizes."""
    thread_count = min(MAX_DECODING_THREADS, os.cpu_count() or 1, len(items))
    if thread_count <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items))


def decode_image_file(path: Path, min_side_length: int) -> "Image":
    """Return the upright image in the mode L or RGB. Raise ValueError, naming ``path``, if it is unreadable.

    A JPEG is decoded at 1/2, 1/4 or 1/8 of its size if both sides then still have ``min_side_length`` pixels.
    """
    from PIL import Image, UnidentifiedImageError

    Image.init()
    formats = [name for name in dict.fromkeys(FORMATS_BY_SUFFIX.values()) if name in Image.OPEN]
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with Image.open(path, formats=formats) as image:
            image.draft(None, (min_side_length, min_side_length))
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(f"{image.width}×{image.height} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels")
            return normalize_image(image)
    except UnidentifiedImageError:
        raise ValueError(f"Cannot read {path}: it is not in a supported image format.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise ValueError(f"Cannot read {path}: {reason}.") from error


def normalize_image(image: "Image") -> "Image":
    """A copy in the mode L or RGB: rotated as its EXIF data says, with 8 bits a channel, on a white background."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_convert_to_8_bits(image))
    mode = "RGB"
    if image.mode in ("1", "L", "LA"):
        mode = "L"
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode == mode:
        return image
    return image.convert(mode)


def _convert_to_8_bits(image: "Image") -> Any:
    """Pillow's own conversion clips 16-bit values at 255, where this one scales them."""
    max_value = 65535
    if image.mode == "F":
        max_value = 1
    pixels = np.asarray(image, np.float32)
    if not 0 <= pixels.min() <= pixels.max() <= max_value:
        raise ValueError(f"the pixels of an image in the mode {image.mode} must be in 0..{max_value}")
    return np.rint(pixels * (255 / max_value)).astype(np.uint8)
