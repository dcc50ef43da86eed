"""Activation functions, each with its derivative."""

import math

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.normal_distribution import compute_normal_cdf, compute_normal_pdf
from mltoolkit.utils.arrays import Array, get_cached_scalar, row_max, row_sum
from mltoolkit.utils.validation import check_choice, check_fraction, check_positive


def sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ), computed with tanh, which cannot overflow."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def softmax(x: Array) -> Array:
    """eˣ / Σ eˣ over the last axis. Subtracting the maximum prevents overflow, and does not change the result."""
    y = np.exp(x - row_max(x))
    y /= row_sum(y)
    return y


class ReLU(Layer):
    """y = max(x, 0)"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        y = np.empty_like(x)
        y.fill(0)  # np.maximum is three times as fast with an array of zeros as with the scalar 0
        self.y = y
        return np.maximum(x, y, out=y)

    def input_grad(self, dy: Array) -> Array:
        dx = (self.y > get_cached_scalar(0, dy.dtype)).astype(dy.dtype)
        dx *= dy
        return dx


class LeakyReLU(Layer):
    """y = x where x > 0, and slope·x elsewhere"""

    stackable = True

    def __init__(self, slope: float = 0.01) -> None:
        self.slope = check_fraction("LeakyReLU's slope", slope)

    def forward(self, x: Array) -> Array:
        self.y = np.maximum(x, self.slope * x)
        return self.y

    def input_grad(self, dy: Array) -> Array:
        """dx = dy where y > 0, and slope·dy elsewhere"""
        return dy * np.maximum(self.y > 0, dy.dtype.type(self.slope))


class ELU(Layer):
    """y = x where x > 0, and α·(eˣ − 1) elsewhere (Clevert et al. 2016)"""

    stackable = True
    supports_kv_cache = True

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = check_positive("ELU's alpha", alpha)

    def forward(self, x: Array) -> Array:
        self.x = x
        return np.maximum(x, 0) + self.alpha * np.expm1(np.minimum(x, 0))

    def input_grad(self, dy: Array) -> Array:
        """dx = dy where x > 0, and α·eˣ·dy elsewhere"""
        return dy * np.where(self.x > 0, 1, self.alpha * np.exp(np.minimum(self.x, 0)))


class SELU(ELU):
    """y = λ·ELU(x), with the λ and α that preserve a mean of 0 and a variance of 1 (Klambauer et al. 2017)"""

    stackable = True
    supports_kv_cache = True
    ALPHA = 1.6732632423543772
    SCALE = 1.0507009873554805  # λ

    def __init__(self) -> None:
        super().__init__(self.ALPHA)

    def forward(self, x: Array) -> Array:
        return self.SCALE * super().forward(x)

    def input_grad(self, dy: Array) -> Array:
        return self.SCALE * super().input_grad(dy)


class Softplus(Layer):
    """y = log(1 + eˣ) = max(x, 0) + log(1 + exp(−|x|)),  dy/dx = sigmoid(x) = 1 − exp(−y)"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        self.y = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return dy * -np.expm1(-self.y)


class Sigmoid(Layer):
    """y = 1 / (1 + e⁻ˣ),  dy/dx = y·(1 − y)"""

    stackable = True

    def forward(self, x: Array) -> Array:
        self.y = sigmoid(x)
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return dy * self.y * (1 - self.y)


class Tanh(Layer):
    """y = tanh x,  dy/dx = 1 − y²"""

    stackable = True

    def forward(self, x: Array) -> Array:
        self.y = np.tanh(x)
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return dy * (1 - self.y * self.y)


class GELU(Layer):
    """y = x·Φ(x), where Φ is the standard normal distribution function (Hendrycks and Gimpel 2016)

    ``approximate="tanh"``, which GPT-2 uses, takes Φ(x) ≈ ½·(1 + tanh u), with u = √(2/π)·(x + 0.044715·x³).
    ``approximate="none"`` is the exact function, and PyTorch's default.
    """

    stackable = True
    supports_kv_cache = True
    LINEAR_COEFFICIENT = math.sqrt(2 / math.pi)
    CUBIC_COEFFICIENT = 0.044715 * LINEAR_COEFFICIENT

    def __init__(self, *, approximate: str = "tanh") -> None:
        self.approximate = check_choice("GELU's approximate", approximate, ("tanh", "none"))

    def forward(self, x: Array) -> Array:
        self.x = x
        if self.approximate == "none":
            self.gate = compute_normal_cdf(x)
            return x * self.gate
        gate = x * x  # updated in place, since each temporary array costs a pass over memory
        gate *= self.CUBIC_COEFFICIENT
        gate += self.LINEAR_COEFFICIENT
        gate *= x  # u
        np.tanh(gate, out=gate)
        gate *= 0.5
        gate += 0.5
        self.gate = gate  # ½·(1 + tanh u)
        return x * gate

    def input_grad(self, dy: Array) -> Array:
        """dx = dy·gate·(1 + 2·x·u′·(1 − gate)), or dy·(Φ(x) + x·φ(x)) for the exact function"""
        if self.approximate == "none":
            return dy * (self.gate + self.x * compute_normal_pdf(self.x))
        dx = self.x * self.x
        dx *= 6 * self.CUBIC_COEFFICIENT
        dx += 2 * self.LINEAR_COEFFICIENT  # 2·u′
        dx *= self.x
        dx *= 1 - self.gate
        dx += 1
        dx *= self.gate
        dx *= dy
        return dx


class Softmax(Layer):
    """yᵢ = e^xᵢ / Σⱼ e^xⱼ,  dx = y·(dy − Σⱼ dyⱼ·yⱼ)

    At the end of a classifier it is optional: cross-entropy includes it, and it is never applied twice.
    """

    stackable = True

    def forward(self, x: Array) -> Array:
        self.y = softmax(x)
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return self.y * (dy - np.vecdot(dy, self.y)[..., None])


class LogSoftmax(Layer):
    """yᵢ = xᵢ − log Σⱼ e^xⱼ,  dx = dy − eʸ·Σⱼ dyⱼ

    softmax(y) = softmax(x), so at the end of a classifier it changes neither cross-entropy nor the probabilities.
    """

    stackable = True

    def forward(self, x: Array) -> Array:
        shifted = x - row_max(x)
        self.y = shifted - np.log(row_sum(np.exp(shifted)))
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return dy - np.exp(self.y) * row_sum(dy)


class SiLU(Layer):
    """y = x·s, with s = sigmoid(x);  dy/dx = s·(1 + x·(1 − s))"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        self.x = x
        self.gate = sigmoid(x)
        return x * self.gate

    def input_grad(self, dy: Array) -> Array:
        return dy * self.gate * (1 + self.x * (1 - self.gate))


class SwiGLU(SiLU):
    """y = SiLU(a)·b, where a and b are the two halves of the last axis (Shazeer 2020). Put Dense(2·U) before it."""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        if x.shape[-1] % 2:
            raise ValueError(f"it splits the last axis in two, so its length must be even; got {x.shape[-1]}.")
        a, self.b = np.split(x, 2, axis=-1)
        return super().forward(a) * self.b

    def input_grad(self, dy: Array) -> Array:
        da = super().input_grad(dy * self.b)
        db = dy * self.x * self.gate
        return np.concatenate([da, db], axis=-1)
