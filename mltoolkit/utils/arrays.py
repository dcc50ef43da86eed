"""Array types, and the letters that shape comments use everywhere.

R runs in a stack    B samples in a batch    N samples in a split    P trainable parameters
F input features     U output units          K outputs of the model
C channels           H height                W width
T time steps in a sequence

``...`` in a shape is empty for one run and ``R`` for a stack of runs.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
UPCAST_BLOCK_ELEMENTS = 2**18
MAX_DOT_ELEMENTS = 2**14
CACHE_LINE_BYTES = 64

# glibc's malloc returns large freed blocks to the kernel, so each training step would page-fault its arrays again.
# Freeing one 31 MiB block raises the mmap threshold above them. Its pages are never accessed, so it uses no memory.
np.empty(31 * 2**20, np.uint8)


@lru_cache(maxsize=64)
def get_cached_ones(length: int, dtype: np.dtype[Any]) -> Array:
    """A read-only vector of ones. ``ones @ matrix`` sums the rows several times faster than ``sum``."""
    vector = np.ones(length, dtype)
    vector.flags.writeable = False
    return vector


@lru_cache(maxsize=64)
def get_cached_scalar(value: float, dtype: np.dtype[Any]) -> Array:
    """A read-only 0-d array. It avoids numpy's conversion of a Python float in every call."""
    scalar = np.array(value, dtype)
    scalar.flags.writeable = False
    return scalar


def aligned_zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A zero array aligned to a cache line, so that no SIMD load spans two lines."""
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """``a @ b``, computed by the fastest numpy function for these shapes."""
    if type(a) is np.ndarray and (out is None or type(out) is np.ndarray):
        return select_matmul(a, b)(a, b, out)
    return np.matmul(a, b, out)  # dispatches to DiskArray.__array_ufunc__


def select_matmul(a: Array, b: Array) -> Callable[..., Array]:
    """The fastest function for ``a @ b``. Call overhead dominates for small matrices, and ``dot`` has the least."""
    if type(b) is not np.ndarray:
        return np.matmul  # dispatches to DiskArray.__array_ufunc__
    if b.ndim == 2 and a.ndim <= 2 and a.size + b.size <= MAX_DOT_ELEMENTS:
        return np.ndarray.dot
    if b.itemsize == 2 and b.ndim == 2 and b.size > UPCAST_BLOCK_ELEMENTS:
        return _matmul_with_upcast
    return np.matmul


def _matmul_with_upcast(a: Array, b: Array, out: Array | None = None) -> Array:
    """``a @ b`` for a 16-bit ``b``, which is cast in cache-sized blocks of columns to avoid a full 32-bit copy."""
    block_width = max(1, UPCAST_BLOCK_ELEMENTS // b.shape[0])
    products = []
    for start in range(0, b.shape[1], block_width):
        block = b[:, start : start + block_width].astype(a.dtype)
        products.append(a @ block)
    return np.concatenate(products, axis=-1, out=out)


def merge_batch_and_time(x: Array) -> Array:
    """(..., B, T, F) → (..., B·T, F)"""
    return x.reshape(*x.shape[:-3], -1, x.shape[-1])


def row_sum(x: Array) -> Array:
    """(..., B, K) → (..., B, 1)"""
    return matmul(x, get_cached_ones(x.shape[-1], x.dtype)[:, None])


def row_max(x: Array) -> Array:
    """(..., B, K) → (..., B, 1). numpy reduces short rows slowly, so those are transposed first."""
    if x.shape[-1] > 32:
        return np.maximum.reduce(x, -1)[..., None]
    return np.maximum.reduce(x.mT.copy(), -2)[..., None]


def batch_mean(values: Array) -> Array:
    """The mean over samples and outputs, for each run: (..., B, K) → (...)."""
    return np.add.reduce(values, (-2, -1)) / (values.shape[-2] * values.shape[-1])
