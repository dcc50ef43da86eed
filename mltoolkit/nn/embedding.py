"""Token embeddings and position embeddings."""

from typing import Any, Self

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.initializers import InitArgument, check_initializer, initialize_weights
from mltoolkit.nn.kv_cache import KVCache
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.weight_tying import register_transpose
from mltoolkit.nn.weighted_layer import WeightedLayer
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_int


class Embedding(WeightedLayer):
    """y = W[id]: integer ids (T) → vectors (T, width). As a model's first layer, it gets its input unscaled."""

    stackable = True
    supports_kv_cache = True
    weight: Array  # (..., tokens, width)

    def __init__(self, tokens: int | None, width: int, *, init: InitArgument = "glorot") -> None:
        """``tokens`` is the vocabulary size. With ``tokens=None``, a text dataset supplies it."""
        self.tokens = check_int("tokens", tokens or 0, 0)
        self.width = check_int("width", width)
        self.init = check_initializer(init)

    def build(self, shape: Shape, rng: RandomState) -> None:
        if not self.tokens:
            raise ValueError("tokens=None requires a TextDataset. Set tokens to the vocabulary size.")
        check_sample_size("output", (*shape, self.width))
        self.add_param("weight", initialize_weights(self.init, (self.tokens, self.width), self.width, self.width, rng))

    def is_compatible_shape(self, shape: Shape) -> bool:
        return True

    def copy(self, memo: dict[int, Any] | None = None) -> Self:
        layer = super().copy(memo)
        register_transpose(self, layer, memo)
        return layer

    def forward(self, x: Array) -> Array:
        self.ids = self._convert_to_ids(x)
        if self.weight.ndim == 2:
            return self.weight[self.ids].astype(x.dtype, copy=False)
        return self.weight[self._get_run_indices(), self.ids].astype(x.dtype, copy=False)

    def input_grad(self, dy: Array) -> Array:
        return np.zeros(self.ids.shape, dy.dtype)  # integer ids are not differentiable

    def param_grads(self, dy: Array) -> None:
        """dW[id] = Σ dy, over all occurrences of id"""
        row_indices = self.ids
        if self.weight.ndim > 2:  # a stack of runs
            row_indices = self.ids + self.tokens * self._get_run_indices()  # into W viewed as (R·tokens, width)
        unique_rows, inverse_indices = np.unique(row_indices, return_inverse=True)
        row_sums = _sum_by_index(dy, inverse_indices, len(unique_rows))

        grad = self.grads["weight"]
        grad[...] = 0
        if grad.ndim == 2:
            grad[unique_rows] = row_sums
        else:
            grad[np.divmod(unique_rows, self.tokens)] = row_sums

    def _convert_to_ids(self, x: Array) -> Array:
        ids = x.astype(np.intp)
        is_invalid = (ids != x) | (ids < 0) | (ids >= self.tokens)
        if is_invalid.any():
            raise ValueError(
                f"{self!r} takes integers from 0 to {self.tokens - 1}; got {x[is_invalid][0]:g}. "
                "Ids are scaled unless the Embedding is the model's first layer or the Dataset has scale=False."
            )
        return ids

    def _get_run_indices(self) -> Array:
        """Return the index of each run in a stack, shaped to broadcast against ``self.ids``."""
        singleton_axes = [1] * (self.ids.ndim - 1)
        return np.arange(len(self.weight)).reshape(-1, *singleton_axes)


def _sum_by_index(vectors: Array, indices: Array, index_count: int) -> Array:
    """sums[i] = Σ of the ``vectors`` (..., width) whose element of ``indices`` (...) is i"""
    width = vectors.shape[-1]
    if vectors.strides[-1] > vectors.itemsize:
        # Conv1d's gradient has the batch axis innermost. Summing each feature separately avoids a transposed copy.
        flat_indices = indices.T.ravel()
        feature_sums = np.empty((width, index_count), vectors.dtype)
        for feature_index, values in enumerate(vectors.T):
            feature_sums[feature_index] = np.bincount(flat_indices, values.ravel(), index_count)
        return feature_sums.T
    sums = np.zeros(index_count * width, vectors.dtype)
    flat_indices = indices[..., None] * width + np.arange(width)
    np.add.at(sums, flat_indices.ravel(), vectors.ravel())
    return sums.reshape(-1, width)


class Positions(Layer):
    """y[t] = x[t] + W[t]: a learned position embedding, for sequences of up to ``length`` tokens."""

    stackable = True
    supports_kv_cache = True
    input_ndim = 2
    weight: Array  # (..., length, F)

    def __init__(self, length: int | None = None) -> None:
        """``length`` defaults to the length of the training sequences."""
        self.length = check_int("length", length or 0, 0)

    def build(self, shape: Shape, rng: RandomState) -> None:
        sequence_length, width = shape
        self.length = self.length or sequence_length
        self.add_param("weight", initialize_weights("glorot", (self.length, width), width, width, rng))

    def is_compatible_shape(self, shape: Shape) -> bool:
        return shape[-1] == self.param_shapes["weight"][-1]

    def forward(self, x: Array) -> Array:
        if x.shape[-2] > self.length:
            raise ValueError(f"it has {self.length} positions, and got a sequence of {x.shape[-2]}.")
        return x + self.weight[..., None, : x.shape[-2], :]

    def decode(self, x: Array, past: KVCache) -> Array:
        return x + self.weight[past.positions]

    def input_grad(self, dy: Array) -> Array:
        return dy

    def param_grads(self, dy: Array) -> None:
        grad = np.zeros(self.grads["weight"].shape, dy.dtype)
        grad[..., : dy.shape[-2], :] = dy.sum(axis=-3)
        self.grads["weight"] = grad
