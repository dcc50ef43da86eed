"""Targets as integer class ids (..., B), which take K times less memory than one-hot rows (..., B, K)."""

from functools import lru_cache

import numpy as np

from mltoolkit.utils.arrays import Array

MAX_LOOKUP_CLASS_COUNT = 64  # up to this, looking up one-hot rows is faster than indexing


def holds_class_ids(target: Array, output: Array) -> bool:
    return target.dtype.kind in "iu" and target.ndim < output.ndim


def get_class_ids(target: Array, output: Array) -> Array:
    """The ids of ``target``, which holds either ids or one-hot rows."""
    if holds_class_ids(target, output):
        return target
    return np.asarray(target.argmax(axis=-1))


def _get_flat_indices(values: Array, class_ids: Array) -> Array:
    row_starts = np.arange(0, values.size, values.shape[-1]).reshape(values.shape[:-1])
    return row_starts + class_ids


def select_class_values(values: Array, class_ids: Array) -> Array:
    """values[..., b, class_ids[..., b]], shaped (..., B, 1)"""
    return values.take(_get_flat_indices(values, class_ids))[..., None]


@lru_cache(maxsize=16)
def _get_identity(size: int, dtype: np.dtype) -> Array:
    return np.eye(size, dtype=dtype)


def subtract_one_hot(values: Array, class_ids: Array) -> None:
    """values −= one_hot(class_ids), in place"""
    class_count = values.shape[-1]
    if class_count <= MAX_LOOKUP_CLASS_COUNT:
        values -= _get_identity(class_count, values.dtype).take(class_ids, axis=0)
    else:
        indices = _get_flat_indices(values, class_ids)
        values.put(indices, values.take(indices) - 1)
