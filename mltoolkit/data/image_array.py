"""An array of images that are decoded and resized on demand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mltoolkit.data.image_files import decode_image_file, map_in_threads, normalize_image
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.utils.arrays import Array, Shape

MAX_CACHED_BYTES = 256 * 2**20  # of decoded images, for each dataset
DRAFT_OVERSAMPLING = 2  # a JPEG is decoded at no less than this multiple of the size that it is scaled to
MODES_BY_CHANNEL_COUNT = {1: "L", 3: "RGB"}


class ImageCache:
    """Decoded images of one format. When it is full it adds none, because eviction gains nothing in shuffled epochs."""

    def __init__(self) -> None:
        self._entry: tuple[Any, dict[int, Array]] = (None, {})

    def get_images(self, image_format: Any) -> dict[int, Array]:
        """Source index → image. The images of another format are discarded."""
        entry = self._entry
        if entry[0] != image_format:
            entry = (image_format, {})
            self._entry = entry
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageCache, ()  # a worker process starts with an empty cache


@dataclass(frozen=True, eq=False, repr=False)
class ImageArray(NDArrayOperatorsMixin):
    """Images as a read-only uint8 array shaped (N, C, H, W).

    An integer index decodes one image, a slice or an index array selects images without decoding them,
    and ``np.asarray`` decodes all.
    """

    sources: Sequence[Any]  # paths, PIL images, or arrays shaped (H, W, C)
    indices: Array  # into ``sources``
    resize: ImageResize
    channel_count: int
    pixel_factor: int = 1  # converts the values of array sources to 0..255
    cache: ImageCache | None = None
    source_digests: Array | None = None  # a row of uint16 for each source, which identifies its content
    source_thumbnails: Array | None = None  # a sample of each source's pixels, shaped (N, C, h, w)
    dtype: np.dtype = field(default=np.dtype(np.uint8), init=False)
    ndim = 4

    @property
    def shape(self) -> Shape:
        return (len(self), self.channel_count, *self.resize.size)

    @property
    def paths(self) -> list[Path]:
        return [self.sources[index] for index in self.indices]

    def get_digests(self, indices: Array) -> Array:
        assert self.source_digests is not None
        return self.source_digests[self.indices[indices]]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            selected = self[key[0]]
            if isinstance(selected, ImageArray):
                return np.asarray(selected)[(slice(None), *key[1:])]
            return selected[key[1:]]
        if isinstance(key, int | np.integer):
            return np.asarray(self[[key]])[0]
        return replace(self, indices=self.indices[key])

    def take(self, indices: Array, axis: int) -> Any:
        if axis == 0:
            return self[indices]
        return np.asarray(self).take(indices, axis)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        cached_images: dict[int, Array] = {}
        max_cached_count = 0
        if self.cache is not None:
            cached_images = self.cache.get_images((self.resize, self.channel_count))
            max_cached_count = MAX_CACHED_BYTES // math.prod(self.shape[1:])
        images = np.empty(self.shape, np.uint8)
        missing_rows = []
        for row, index in enumerate(self.indices.tolist()):
            if index in cached_images:
                images[row] = cached_images[index]
            else:
                missing_rows.append(row)

        def decode_row(row: int) -> None:
            images[row] = self._decode_source(self.sources[self.indices[row]])

        map_in_threads(decode_row, missing_rows)
        for row in missing_rows[: max(0, max_cached_count - len(cached_images))]:
            cached_images[int(self.indices[row])] = images[row].copy()
        return np.asarray(images, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(output, ImageArray) for output in keywords.get("out", ())):
            raise TypeError("An ImageArray is read-only. Modify np.asarray(x) instead.")
        return getattr(ufunc, method)(*map(np.asarray, inputs), **keywords)

    def _decode_source(self, source: Any) -> Array:
        from PIL import Image

        if isinstance(source, Path):
            min_side_length = DRAFT_OVERSAMPLING * max(self.resize.compute_scaled_size(1, 1))
            image = decode_image_file(source, min_side_length)
        elif isinstance(source, np.ndarray):
            if source.dtype != np.uint8:
                source = np.rint(source.astype(np.float32) * self.pixel_factor).astype(np.uint8)
            if source.shape[2] == 1:
                source = source[:, :, 0]
            image = normalize_image(Image.fromarray(source))
        else:
            image = normalize_image(source)
        is_cropped = isinstance(source, np.ndarray) and source.shape[:2] == self.resize.size
        if not is_cropped:
            image = self.resize.apply(image)
        image = image.convert(MODES_BY_CHANNEL_COUNT[self.channel_count])
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def __repr__(self) -> str:
        return f"<{len(self):,} images shaped {self.shape[1:]}; np.asarray decodes them>"
