"""The key-value cache for autoregressive decoding."""

import numpy as np
from numpy.typing import DTypeLike

from mltoolkit.utils.arrays import Array


class KVCache:
    """Each attention layer's keys and values, for up to ``capacity`` tokens.

    ``padding`` holds each prompt's number of padding tokens: shorter prompts are padded on the left.
    """

    mask: Array | None  # added to the attention scores; None if no key is masked

    def __init__(self, padding: Array, capacity: int, dtype: DTypeLike) -> None:
        self.padding = padding
        self.capacity = capacity
        self.dtype = dtype
        self.length = 0
        self._buffers: dict[str, Array] = {}

    def advance(self, token_count: int) -> None:
        """Set ``positions`` and ``mask`` for new tokens. Each attends to itself and to earlier non-padding tokens."""
        new_indices = np.arange(self.length, self.length + token_count)
        self.length += token_count
        self.positions = np.maximum(new_indices - self.padding[:, None], 0)  # (B, token_count)

        key_indices = np.arange(self.length)
        query_indices = new_indices[:, None]
        is_earlier = key_indices < query_indices
        is_not_padding = key_indices >= self.padding[:, None, None, None]
        is_visible = (key_indices == query_indices) | (is_earlier & is_not_padding)  # (B, 1, token_count, length)
        if is_visible.all():
            self.mask = None
        else:
            self.mask = np.where(is_visible, np.float32(0), np.float32(-np.inf))

    def append(self, layer_name: str, keys_and_values: Array) -> Array:
        """Store ``keys_and_values``, (2, B, heads, token_count, d), and return those of all tokens so far."""
        *leading_shape, token_count, head_dim = keys_and_values.shape
        if layer_name not in self._buffers:
            self._buffers[layer_name] = np.empty((*leading_shape, self.capacity, head_dim), self.dtype)
        cached = self._buffers[layer_name][..., : self.length, :]
        cached[..., self.length - token_count :, :] = keys_and_values
        return cached.astype(keys_and_values.dtype, copy=False)
