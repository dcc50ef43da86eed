"""Self-attention, and the transformer block around it (Vaswani et al. 2017). T is the length of a sequence."""

import math

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.activations import GELU, softmax
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.dense import RelativeWidthDense
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.kv_cache import KVCache
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.normalization import LayerNorm
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_int

QUERY_BLOCK_SIZE = 64
MIN_AMBIGUOUS_HEAD_COUNT = 8


class ScaledDotProductAttention(Layer):
    """Scaled dot-product attention: y = softmax(Q·Kᵀ / √d + mask)·V in each head, with d = F / heads.

    The input is the concatenation of Q, K and V: (T, 3·F) → (T, F).
    """

    name_prefix = "attend"
    stackable = True
    supports_kv_cache = True
    input_ndim = 2
    has_positional_heads = False  # whether the user passed heads by position, where PyTorch takes the width

    def __init__(self, heads: int = 1, *, causal: bool = False) -> None:
        self.heads = check_int("heads", heads)
        self.causal = causal
        self.supports_kv_cache = self.supports_kv_cache and causal

    def build(self, shape: Shape, rng: RandomState) -> None:
        if shape[-1] % (3 * self.heads):
            raise ValueError(f"its {self.heads} heads must divide the width, {shape[-1] / 3:g}.")
        if self.has_positional_heads and self.heads >= MIN_AMBIGUOUS_HEAD_COUNT and shape[-1] == 3 * self.heads:
            raise ValueError(
                f"the argument {self.heads} equals the width, but it is the number of heads; the width is inferred. "
                f"Pass heads= by keyword, as in heads=4, or heads={self.heads} for heads of one feature each."
            )
        check_sample_size("attention weights", (self.heads, shape[0], shape[0]))

    def forward(self, x: Array) -> Array:
        self.x = x
        q, k, v = self._split_heads(x, 3)
        mask = None
        if self.causal:
            length = x.shape[-2]
            mask = np.triu(np.full((length, length), -np.inf, x.dtype), 1)  # −∞ where the key follows the query
        return self._compute_attention(q, k, v, mask)

    def input_grad(self, dy: Array) -> Array:
        q, k, v = self._split_heads(self.x, 3)
        dy = self._split_heads(dy, 1)[0]

        # The softmax gradient, with the factor 1/√d applied first
        d_scores = (dy / math.sqrt(q.shape[-1])) @ v.mT
        d_scores -= np.vecdot(d_scores, self.attention)[..., None]
        d_scores *= self.attention

        dx = np.empty(self.x.shape, dy.dtype)
        dq, dk, dv = self._split_heads(dx, 3)
        np.matmul(d_scores, k, out=dq)
        np.matmul(d_scores.mT, q, out=dk)
        np.matmul(self.attention.mT, dy, out=dv)
        return dx

    def decode(self, x: Array, past: KVCache) -> Array:
        """ScaledDotProductAttention from the new tokens ``x`` to all tokens in ``past``.

        Queries are processed in blocks, each with only the keys up to its last token.
        For a long prompt, this halves the arithmetic and keeps the scores in the CPU cache.
        """
        qkv = self._split_heads(x, 3)
        q = qkv[0]
        k, v = past.append(self.name, qkv[1:])
        new_token_count = x.shape[-2]
        earlier_token_count = past.length - new_token_count
        outputs = []
        for start in range(0, new_token_count, QUERY_BLOCK_SIZE):
            stop = start + QUERY_BLOCK_SIZE
            queries = slice(start, stop)
            keys = slice(earlier_token_count + stop)
            mask = None
            if past.mask is not None:
                mask = past.mask[..., queries, keys]
            outputs.append(self._compute_attention(q[..., queries, :], k[..., keys, :], v[..., keys, :], mask))
        return np.concatenate(outputs, axis=-2)

    def _split_heads(self, x: Array, tensor_count: int) -> Array:
        """(..., T, tensor_count·F) → (tensor_count, ..., heads, T, d), as a view."""
        n = x.ndim - 2  # the number of stack and batch axes
        x = x.reshape(*x.shape[:-1], tensor_count, self.heads, -1)
        return x.transpose(n + 1, *range(n), n + 2, n, n + 3)

    def _compute_attention(self, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        """Return softmax(Q·Kᵀ / √d + mask)·V, with the heads concatenated: (..., T, F)."""
        head_dim = q.shape[-1]
        scores = (q / math.sqrt(head_dim)) @ k.mT  # (..., heads, T, T)
        if mask is not None:
            scores += mask
        self.attention = softmax(scores)
        y = np.empty((*q.shape[:-3], q.shape[-2], self.heads * head_dim), q.dtype)
        np.matmul(self.attention, v, out=self._split_heads(y, 1)[0])
        return y

    def flops(self) -> int:
        return 4 * self.output_shape[0] * math.prod(self.output_shape)


class SelfAttention(Sequential):
    """Multi-head self-attention over sequences (T, F). ``causal=True`` masks each token's later tokens."""

    stackable = True

    def __init__(self, heads: int = 1, *, causal: bool = False) -> None:
        attention = ScaledDotProductAttention(heads, causal=causal)
        attention.has_positional_heads = bool(self._init_args[0])
        super().__init__(RelativeWidthDense(3), attention, RelativeWidthDense(1))


class TransformerBlock(Sequential):
    """x + attention(norm(x)), then x + mlp(norm(x)) with an mlp ``expand`` times as wide: GPT-2's pre-norm block."""

    stackable = True

    def __init__(self, heads: int = 1, *, causal: bool = False, expand: int = 4, dropout: float = 0.0) -> None:
        dropout_layers = []
        if dropout:
            dropout_layers.append(Dropout(dropout))
        if self._init_args[0]:  # SelfAttention checks a positional heads against the width
            self_attention = SelfAttention(heads, causal=causal)
        else:
            self_attention = SelfAttention(heads=heads, causal=causal)
        attention = Residual(LayerNorm(), self_attention, *dropout_layers)
        check_int("expand", expand)
        mlp = Residual(
            LayerNorm(), RelativeWidthDense(int(expand)), GELU(), RelativeWidthDense(1 / expand), *dropout_layers
        )
        super().__init__(attention, mlp)
