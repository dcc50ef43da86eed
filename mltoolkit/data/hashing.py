"""64-bit hashes of samples. Saved files depend on these values, so the hash function must not change."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mltoolkit.data.columns import factorize_as_text
from mltoolkit.data.image_array import ImageArray
from mltoolkit.utils.arrays import Array

Source = Array | pd.DataFrame

ARRAY_BLOCK_ELEMENTS = 2**16
FRAME_BLOCK_ELEMENTS = 2**21  # pandas has a higher cost per call
MAX_EXACT_FLOAT32_INTEGER = 2**24


def count_features(source: Source) -> int:
    """The features of an image file are the words of its digest, which is the same at every image size."""
    if isinstance(source, ImageArray):
        return source.get_digests(np.arange(0)).shape[1]
    return math.prod(source.shape[1:])


def compute_digests(messages: Iterable[bytes]) -> Array:
    """The 64-bit BLAKE2b digest of each message."""
    digests = [hashlib.blake2b(message, digest_size=8).digest() for message in messages]
    return np.frombuffer(b"".join(digests), "<u8")


def read_values(source: Source, indices: Array, columns: Array) -> Array:
    """The features ``columns`` of the samples ``indices`` as float64, in a form that is independent of the dtype.

    Values are rounded to float32, except large ones such as timestamps. A category becomes a hash of its text.
    """
    if isinstance(source, pd.DataFrame):
        values = _read_frame(source.iloc[indices, columns])
    elif isinstance(source, ImageArray):
        values = source.get_digests(indices)[:, columns]
    elif len(columns) == count_features(source):
        values = source[indices].reshape(len(indices), len(columns))[:, columns]
    else:
        values = source[(indices[:, None], *np.unravel_index(columns, source.shape[1:]))]
    values = np.array(values, np.float64, order="C")
    with np.errstate(over="ignore"):
        values = np.where(np.abs(values) < MAX_EXACT_FLOAT32_INTEGER, values.astype(np.float32), values)
    values += 0.0  # turns -0.0 into 0.0
    values[np.isnan(values)] = np.inf  # unlike NaN, it equals itself and has one bit pattern
    return values


def _read_frame(frame: pd.DataFrame) -> Array:
    is_numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes])
    values = np.empty(frame.shape)
    values[:, is_numeric] = frame.loc[:, is_numeric].to_numpy(np.float64, na_value=np.nan)
    for column in np.flatnonzero(~is_numeric).tolist():
        codes, texts = factorize_as_text(frame.iloc[:, column])
        hashes = compute_digests(text.encode(errors="replace") for text in texts) >> np.uint64(12)
        values[:, column] = np.append(hashes, np.nan)[codes]  # the code -1 is a missing value
    return values


def mix_bits(values: Array) -> Array:
    """The finalizer of SplitMix64: each bit of a uint64 input affects all bits of its output."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def hash_samples(source: Source, indices: Array, columns: Array | None = None) -> Array:
    """hᵢ = Σⱼ mix(bits(xᵢⱼ) + mix(j + 1)) mod 2⁶⁴, where j counts ``columns`` (by default, all features)."""
    if columns is None:
        columns = np.arange(count_features(source))
    column_keys = mix_bits(np.arange(1, len(columns) + 1, dtype=np.uint64))
    block_elements = ARRAY_BLOCK_ELEMENTS
    if isinstance(source, pd.DataFrame):
        block_elements = FRAME_BLOCK_ELEMENTS
    block_size = max(1, block_elements // len(columns))
    hashes = np.empty(len(indices), np.uint64)
    for start in range(0, len(indices), block_size):
        block = slice(start, start + block_size)
        bits = read_values(source, indices[block], columns).view(np.uint64)
        hashes[block] = mix_bits(bits + column_keys).sum(axis=1)
    return hashes
