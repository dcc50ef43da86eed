"""Create a dataset from a directory of image files."""

import hashlib
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from mltoolkit.data.dataset import Dataset, Split
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.image_array import ImageArray, ImageCache
from mltoolkit.data.image_directories import find_labeled_images
from mltoolkit.data.image_files import decode_image_file, map_in_threads
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.scaler import Scaler
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, check_int_pair, format_names

DEFAULT_IMAGE_SIZE = (64, 64)
THUMBNAIL_SIZE = (16, 16)
SCAN_SIDE_LENGTH = 64  # saved digests depend on this value
ARRAY_OPTIONS = ("layout", "roles", "na_values", "shape")


@dataclass(frozen=True)
class ImageRecord:
    """What a dataset holds of one file."""

    path: Path
    digest: Array  # of the decoded pixels, so it depends on neither the file's name nor its metadata
    thumbnail: Array  # (3, h, w); sampled without averaging, which preserves the variance of the pixels
    is_grayscale: bool


class ImageDataset(Dataset):
    """The result of ``read_images``. Each split's ``x`` is an ``ImageArray``, whose ``paths`` are its files."""

    _is_image_dataset = True

    @property
    def images(self) -> ImageArray:
        return cast(ImageArray, self.source)

    @property
    def thumbnails(self) -> Array:
        assert self.images.source_thumbnails is not None
        return self.images.source_thumbnails

    def _fit_inputs(self, na_values: Any) -> None:
        mean = np.zeros(self.images.channel_count)
        std = np.ones(self.images.channel_count)
        if self.scale:
            statistics = Scaler.fit(self.thumbnails, self._get_fitting_rows())
            mean = statistics.mean.ravel()
            std = statistics.scale.ravel()
        self.inputs = FeaturePreprocessor.for_images(self.images.resize, list(mean / 255), list(std / 255))
        self.encoded = cast(Array, self.images)

    def _iter_feature_bytes(self, split: Split) -> Iterator[bytes]:
        yield self.images.get_digests(split.rows).tobytes()


def read_images(directory: str | PathLike[str], size: int | tuple[int, int] | None = None, **options: Any) -> Dataset:
    """Read a directory that has a subdirectory of images for each class, or train, val and test above those.

    ``size`` is the (height, width) that images are resized and cropped to. By default it is the size that
    a pretrained model takes, and 64×64 for a new network. ``options`` are ``Dataset``'s keywords.
    ``groups`` and ``sample_weight`` may be functions of an image's path.
    """
    directory = Path(directory).expanduser()
    resize = ImageResize(DEFAULT_IMAGE_SIZE)
    if size is not None:
        resize = ImageResize(check_int_pair("size", size, 1))
    labels_by_split, notes = find_labeled_images(directory)
    _check_options(options, directory, list(labels_by_split))

    records, errors = _scan_images([path for labels in labels_by_split.values() for path in labels])
    images = _create_image_array(records, resize, errors)
    indices_by_path = {record.path: index for index, record in enumerate(records)}
    samples = {}
    for split_name, labels in labels_by_split.items():
        paths = [path for path in labels if path in indices_by_path]
        if not paths:
            raise ValueError(f"The {split_name} split has no readable image. {_format_errors(errors)}")
        y = np.array([unicodedata.normalize("NFC", labels[path]) for path in paths])  # macOS decomposes accents
        samples[split_name] = (images[[indices_by_path[path] for path in paths]], y)
    x, y = samples.pop("train")
    classes = np.unique(y).tolist()
    if len(classes) < 2:
        raise ValueError(
            f"{directory} needs readable training images of two or more classes, each in its own subdirectory; "
            f"it has only {format_names(classes)}. {_format_errors(errors)}".strip()
        )
    for name in "groups", "sample_weight":
        if callable(options.get(name)):
            options[name] = [options[name](path) for path in x.paths]

    options.update(samples, task="classification")
    data = ImageDataset(x, y, **options)
    data.name = directory.resolve().name
    data.task_reason = "a class for each subdirectory"
    if size is not None:
        data.requested_image_size = resize.size
    data.left_out[:0] = notes + [error.rstrip(".") for error in errors]
    if errors:
        warnings.warn(f"Left out {len(errors):,} of the image files. {_format_errors(errors)}", stacklevel=2)
    return data


def _check_options(options: dict[str, Any], directory: Path, split_names: list[str]) -> None:
    check_choice("task", options.get("task") or "classification", ["classification"])
    for name in ARRAY_OPTIONS:
        if options.get(name) is not None:
            raise TypeError(f"read_images does not take {name}=, which applies to arrays and tables.")
    for name in "validation", "test":
        if name in options and name in split_names:
            raise ValueError(f"{directory} has a subdirectory for the {name} split. Remove {name}=.")
        if isinstance(options.get(name), tuple | list):
            raise TypeError(f"{name} must be a fraction. Put held-out images in a subdirectory named {name}.")


def _format_errors(errors: list[str], max_count: int = 10) -> str:
    text = " ".join(errors[:max_count])
    if len(errors) > max_count:
        text += f" There are {len(errors) - max_count:,} more."
    return text


def _scan_images(paths: list[Path]) -> tuple[list[ImageRecord], list[str]]:
    """Decode each file once. Return the records of the readable files, and a message for each other file."""
    results = map_in_threads(_scan_image, paths)
    records = [result for result in results if isinstance(result, ImageRecord)]
    errors = [result for result in results if isinstance(result, str)]
    return records, errors


def _scan_image(path: Path) -> ImageRecord | str:
    try:
        image = decode_image_file(path, SCAN_SIDE_LENGTH)
    except ValueError as error:
        return str(error)
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.convert("RGB").tobytes())
    thumbnail = ImageResize(THUMBNAIL_SIZE, interpolation="nearest").apply(image).convert("RGB")
    return ImageRecord(
        path=path,
        digest=np.frombuffer(digest.digest(), "<u2"),
        thumbnail=np.asarray(thumbnail).transpose(2, 0, 1),
        is_grayscale=image.mode == "L",
    )


def _create_image_array(records: list[ImageRecord], resize: ImageResize, errors: list[str]) -> ImageArray:
    if not records:
        raise ValueError(f"No image is readable. {_format_errors(errors)}")
    channel_count = 3
    if all(record.is_grayscale for record in records):
        channel_count = 1
    return ImageArray(
        sources=[record.path.absolute() for record in records],  # the working directory may change
        indices=np.arange(len(records)),
        resize=resize,
        channel_count=channel_count,
        cache=ImageCache(),
        source_digests=np.array([record.digest for record in records]),
        source_thumbnails=np.array([record.thumbnail[:channel_count] for record in records]),
    )
