"""Read MNIST, Fashion-MNIST and other image sets in the IDX format."""

import gzip
import math
import re
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.file_contents import read_file_bytes
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, format_names

FILE_NAME = re.compile(r"(?P<name>.*?)[-_]?(?P<split>train|t10k|test)-(?P<kind>images|labels).*ubyte(\.gz)?")


def read_idx(folder: str | PathLike[str], *, name: str | None = None, **options: Any) -> Dataset:
    """Read a directory with ``train-images-idx3-ubyte`` and ``train-labels-idx1-ubyte``, gzipped or not.

    The ``t10k-`` or ``test-`` files are the test split, unless ``test=`` specifies a fraction of the training
    files instead. ``name`` selects one of several sets by its files' prefix, as in ``name="emnist-letters"``.
    ``options`` are ``Dataset``'s keywords. The images are stored as uint8 and converted one batch at a time.
    """
    directory = Path(folder).expanduser()
    paths = _find_files(directory)
    names = sorted({set_name for set_name, split, kind in paths if split == "train" and kind == "images"})
    if not names:
        raise FileNotFoundError(
            f"{directory} has no train-images-idx3-ubyte file. Pass the directory that contains it."
        )
    if name is None:
        if len(names) > 1:
            raise ValueError(f"{directory} has the sets {format_names(names)}. Choose one, as in name={names[0]!r}.")
        name = names[0]
    check_choice("name", name, names)
    if "test" not in options and any(key[:2] == (name, "test") for key in paths):
        options["test"] = _read_split(paths, name, "test")
    options.setdefault("task", "classification")
    images, labels = _read_split(paths, name, "train")
    data = Dataset(images, labels, **options)
    data.name = name or directory.name
    return data


def _find_files(directory: Path) -> dict[tuple[str, str, str], Path]:
    """Map (set name, "train" or "test", "images" or "labels") to a path. macOS's ``._`` metadata files are skipped."""
    paths: dict[tuple[str, str, str], Path] = {}
    for path in sorted(directory.glob("*")):
        match = FILE_NAME.fullmatch(path.name)
        if match and path.is_file() and not path.name.startswith("."):
            split = match["split"].replace("t10k", "test")
            paths.setdefault((match["name"], split, match["kind"]), path)
    return paths


def _read_split(paths: dict[tuple[str, str, str], Path], name: str, split: str) -> tuple[Array, Array]:
    images_path = paths.get((name, split, "images"))
    labels_path = paths.get((name, split, "labels"))
    if images_path is None:
        raise FileNotFoundError(f"{labels_path} has no matching {split}-images-idx3-ubyte file.")
    if labels_path is None:
        raise FileNotFoundError(f"{images_path} has no matching {split}-labels-idx1-ubyte file.")
    images = _read_array(images_path, ndim=3)
    labels = _read_array(labels_path, ndim=1)
    return images[:, None], labels.astype(np.int64)


def _read_array(path: Path, ndim: int) -> Array:
    """Parse an IDX file: two zero bytes, the type code 8 (uint8), ``ndim``, a big-endian length per axis, the data."""
    try:
        content = read_file_bytes(path, memory_factor=2)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is corrupt ({error}). Download it again.") from error
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    header_size = 4 + 4 * ndim
    shape = tuple(int.from_bytes(content[offset : offset + 4]) for offset in range(4, header_size, 4))
    if content[:4] != bytes([0, 0, 8, ndim]) or len(content) != header_size + math.prod(shape):
        raise ValueError(f"{path} is not a complete IDX file of uint8 values with {ndim} axes. Download it again.")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)
