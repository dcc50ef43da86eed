"""Detect sentinels: codes for a missing value, such as −200 or 9999, among the real values of a column."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mltoolkit.data.columns import is_mostly_numeric
from mltoolkit.utils.arrays import Array

_NINES = np.array([99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, *(10**digits - 1 for digits in range(2, 11))])
_OTHER_CODES = [-1, -9, -100, -200, -1000, 998, 9998, 7777, 8888, -998, -9998, -7777, -8888, -999.25, 1e20, -1e30]
_INTEGER_LIMITS = [-(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1]
COMMON_SENTINELS = np.r_[_NINES, -_NINES, _OTHER_CODES, _INTEGER_LIMITS].astype(np.float32)
CHUNK_ELEMENT_COUNT = 2**22
SUBSAMPLE_SIZE = 4096


def find_sentinels(x: Array | pd.DataFrame, min_distinct_count: int) -> dict[int, list[float]]:
    """Map the index of each column of ``x`` that has sentinels to their values.

    A column is checked only if it has at least ``min_distinct_count`` other values.
    """
    sentinels = {}
    for indices, chunk in _iterate_numeric_chunks(x):
        extremes = np.stack([np.fmin.reduce(chunk, axis=0), np.fmax.reduce(chunk, axis=0)])
        for offset in np.flatnonzero(_is_common_sentinel(extremes).any(axis=0)):
            column = chunk[:, offset]
            # A subsample rejects most columns, such as those of ±1, without sorting them.
            stride = 1 + len(column) // SUBSAMPLE_SIZE
            subsample = np.r_[column[::stride], extremes[:, offset], extremes[:, offset]]
            if not _find_column_sentinels(subsample, min_distinct_count=1):
                continue
            if values := _find_column_sentinels(column, min_distinct_count):
                sentinels[int(indices[offset])] = values
    return sentinels


def _iterate_numeric_chunks(x: Array | pd.DataFrame) -> Iterator[tuple[Array, Array]]:
    """Yield column indices, and those columns as a numeric array. Numbers stored as text are parsed."""
    if not isinstance(x, pd.DataFrame):
        yield np.arange(x.shape[1]), x
        return
    dtypes = x.dtypes.tolist()
    numeric_indices = np.flatnonzero([dtype.kind in "iuf" for dtype in dtypes])
    chunk_width = max(1, CHUNK_ELEMENT_COUNT // len(x))
    for start in range(0, len(numeric_indices), chunk_width):
        indices = numeric_indices[start : start + chunk_width]
        yield indices, x.iloc[:, indices].to_numpy(np.float64, na_value=np.nan)
    for index, dtype in enumerate(dtypes):
        if pd.api.types.is_string_dtype(dtype) and is_mostly_numeric(x.iloc[:100, index]):
            numbers = pd.to_numeric(x.iloc[:, index].astype(object), errors="coerce")
            yield np.array([index]), numbers.to_numpy(np.float64, na_value=np.nan)[:, None]


def _is_common_sentinel(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), COMMON_SENTINELS)  # 999.9 must match in float32 data too


def _find_column_sentinels(column: Array, min_distinct_count: int) -> list[float]:
    """Return the ``COMMON_SENTINELS`` in ``column`` that lie far outside the range of its other values."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    is_candidate = _is_common_sentinel(values)
    other_values = values[~is_candidate].astype(np.float64)
    if len(other_values) < min_distinct_count:
        return []
    minimum = other_values[0]
    maximum = other_values[-1]
    min_distance = 2 * (maximum - minimum)
    if len(other_values) < 20:
        min_distance = 5 * (maximum - minimum)  # few values underestimate the range

    sentinels = []
    for value, count in zip(values[is_candidate], counts[is_candidate], strict=True):
        distance = max(minimum - value, value - maximum)
        if count == 1:
            is_sentinel = abs(float(value)) >= 999 and distance > 5 * min_distance
        else:
            # -100 is exempt because it is a real percentage: a total loss.
            has_wrong_sign = value <= -99 and value != -100 and minimum >= 0
            is_sentinel = has_wrong_sign or distance > min_distance
        if is_sentinel:
            sentinels.append(round(float(value), 2))  # 999.9 is 999.900024 in float32
    return sentinels
