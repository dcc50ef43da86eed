"""An array of samples that are computed on demand."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mltoolkit.utils.arrays import Array, Shape

BLOCK_BYTES = 2**20  # samples are processed in blocks of about this size, which fit the CPU cache


@dataclass(frozen=True)
class LazyArray:
    """Samples are computed when they are indexed, so that a large dataset is never fully converted to float."""

    take: Callable[[Array], Array]  # 1-D indices → samples
    sample_count: int
    shape: Shape  # of one sample
    dtype: np.dtype
    cached_array: Array | None = None  # all samples, if they are in memory

    @classmethod
    def from_array(cls, array: Array) -> "LazyArray":
        if not isinstance(array, np.ndarray):  # an ImageArray, whose samples are not in memory
            return cls(lambda indices: np.asarray(array[indices]), len(array), array.shape[1:], array.dtype)

        def take_samples(indices: Array) -> Array:
            # ndarray.take is faster than indexing, but makes a full copy of a non-contiguous array.
            if array.flags.c_contiguous:
                return array.take(indices, axis=0)
            return array[indices]

        return cls(take_samples, len(array), array.shape[1:], array.dtype, array)

    @property
    def sample_bytes(self) -> int:
        return max(1, math.prod(self.shape)) * self.dtype.itemsize

    def gather(self, indices: Array) -> Array:
        """The samples at ``indices``, which may have any shape."""
        return self.take(indices.ravel()).reshape(indices.shape + self.shape)

    def subset(self, indices: Array) -> "LazyArray":
        return LazyArray(
            lambda subset_indices: self.take(indices[subset_indices]), len(indices), self.shape, self.dtype
        )

    def map(self, function: Callable[[Array], Array], shape: Shape, dtype: np.dtype) -> "LazyArray":
        return LazyArray(lambda indices: function(self.take(indices)), self.sample_count, shape, dtype)

    def iter_batches(self, batch_size: int) -> Iterator[Array]:
        for start in range(0, self.sample_count, batch_size):
            stop = min(start + batch_size, self.sample_count)
            if self.cached_array is None:
                yield self.take(np.arange(start, stop))
            else:
                yield self.cached_array[start:stop]

    def to_numpy(self, batch_size: int | None = None) -> Array:
        """Compute all samples, ``batch_size`` at a time."""
        batch_size = batch_size or max(1, BLOCK_BYTES // self.sample_bytes)
        array = np.empty((self.sample_count, *self.shape), self.dtype)
        for batch_index, batch in enumerate(self.iter_batches(batch_size)):
            start = batch_index * batch_size
            array[start : start + batch_size] = batch
        return array
