"""Keep an output layer's weight a transposed view of the embedding, as in GPT-2, when a network is copied."""

from typing import Any

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array


def _get_view_key(array: Array) -> tuple[Any, ...]:
    """Two arrays have equal keys if they are the same view of the same memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def register_transpose(embedding: Layer, copied: Layer, memo: dict[Any, Any] | None) -> None:
    """Record in the ``deepcopy`` memo that Wᵀ of ``copied`` replaces Wᵀ of ``embedding``."""
    weight = getattr(embedding, "weight", None)
    if memo is not None and isinstance(weight, np.ndarray):
        memo[_get_view_key(weight.T)] = copied.get_tensor("weight").T


def reuse_transpose(dense: Layer, memo: dict[Any, Any] | None) -> None:
    """If the weight of ``dense`` is a registered transpose, make ``deepcopy`` return its replacement."""
    weight = getattr(dense, "weight", None)
    if memo and isinstance(weight, np.ndarray) and _get_view_key(weight) in memo:
        memo.setdefault(id(weight), memo[_get_view_key(weight)])
