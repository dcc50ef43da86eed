"""Low-rank adaptation of a Dense layer (LoRA, Hu et al. 2021)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.dense import Dense
from mltoolkit.nn.initializers import InitArgument
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array, Shape, merge_batch_and_time
from mltoolkit.utils.validation import check_int, check_positive

ADAPTER_NAMES = ("lora_a", "lora_b")


class LoRADense(Dense):
    """y = x·W + b + s·(x·A)·B, with s = alpha / rank. ``add_lora`` creates it.

    B is initially 0. By default only A and B train, together with the layers in ``new_layers``: the space-separated
    names of the model's layers that had no pretrained weights.
    """

    name_prefix = "dense"
    stackable = True
    supports_kv_cache = True

    lora_a: Array  # A, (..., F, rank)
    lora_b: Array  # B, (..., rank, U)

    def __init__(
        self,
        units: int | None = None,
        *,
        rank: int = 8,
        alpha: float = 8,
        bias: bool = True,
        init: InitArgument = "glorot",
        new_layers: str = "",
    ) -> None:
        super().__init__(units, bias=bias, init=init)
        self.rank = check_int("rank", rank)
        self.alpha = check_positive("alpha", alpha)
        self.scale = self.alpha / self.rank
        self.new_layers = new_layers

    def build(self, shape: Shape, rng: RandomState) -> None:
        super().build(shape, rng)
        self.add_adapter(rng)

    def add_adapter(self, rng: RandomState) -> None:
        """Add A ~ U(−1/√F, 1/√F) and B = 0."""
        feature_count, unit_count = self.param_shapes["weight"]
        bound = 1 / math.sqrt(feature_count)
        self.add_param("lora_a", rng.uniform(-bound, bound, (feature_count, self.rank)))
        self.add_param("lora_b", np.zeros((self.rank, unit_count)))

    def _flatten_time(self, array: Array) -> Array:
        if self.has_time_axis:
            return merge_batch_and_time(array)
        return array

    def forward(self, x: Array) -> Array:
        """h = s·x·A,  y = x·W + b + h·B"""
        y = super().forward(x)
        self.hidden = self.scale * (self._flatten_time(x) @ self.lora_a)
        y += (self.hidden @ self.lora_b).reshape(y.shape)
        return y

    def _compute_projection_grad(self, dy: Array) -> Array:
        """d(x·A) = s·dy·Bᵀ"""
        return self.scale * (self._flatten_time(dy) @ self.lora_b.mT)

    def input_grad(self, dy: Array) -> Array:
        """dx = dy·Wᵀ + d(x·A)·Aᵀ"""
        dx = super().input_grad(dy)
        dx += (self._compute_projection_grad(dy) @ self.lora_a.mT).reshape(dx.shape)
        return dx

    def param_grads(self, dy: Array) -> None:
        """dA = xᵀ·d(x·A),  dB = hᵀ·dy"""
        super().param_grads(dy)
        if "lora_a" in self.grads:
            self.grads["lora_a"] = self._flatten_time(self.x).mT @ self._compute_projection_grad(dy)
        if "lora_b" in self.grads:
            self.grads["lora_b"] = self.hidden.mT @ self._flatten_time(dy)

    def compute_merged_weight(self) -> Array:
        """W + s·A·B, in at least 32 bits."""
        dtype = np.promote_types(self.lora_a.dtype, np.float32)
        update = np.asarray(self.lora_a).astype(dtype) @ np.asarray(self.lora_b).astype(dtype)
        return np.asarray(self.weight).astype(dtype, copy=False) + self.scale * update

    def flops(self) -> int:
        feature_count, unit_count = self.param_shapes["weight"]
        position_count = math.prod(self.output_shape[:-1])
        return super().flops() + 2 * self.rank * (feature_count + unit_count) * position_count


class LoRAProjection(LoRADense):
    """A ``RelativeWidthDense`` with an adapter. The separate class preserves the layer's name."""

    name_prefix = "projection"
    stackable = True
    supports_kv_cache = True


def get_lora_layers(layers: Sequence[Layer]) -> list[LoRADense]:
    return [layer for layer in layers if isinstance(layer, LoRADense)]


def find_new_layers(layers: Sequence[Layer]) -> list[str]:
    """Return the names of the layers that train in full beside the adapters, because they were not pretrained."""
    recorded_names = {name for layer in get_lora_layers(layers) for name in layer.new_layers.split()}
    return [
        layer.name for layer in layers if layer.param_shapes and (not layer.trained or layer.name in recorded_names)
    ]


def record_new_layers(layers: Sequence[Layer]) -> None:
    """Store ``find_new_layers`` in the first LoRA layer, so that a resumed run selects the same parameters."""
    lora_layers = get_lora_layers(layers)
    if lora_layers:
        lora_layers[0].new_layers = " ".join(find_new_layers(layers))
