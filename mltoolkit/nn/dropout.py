"""Dropout."""

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_fraction


class Dropout(Layer):
    """y = x·mask / (1 − rate) in training, where the mask is 0 with probability ``rate``; y = x otherwise."""

    stackable = True
    supports_kv_cache = True
    is_stochastic = True

    def __init__(self, rate: float = 0.5) -> None:
        self.rate = check_fraction("Dropout's rate", rate)

    def forward(self, x: Array) -> Array:
        if not self.training or self.noise is None:
            return x
        keep_probability = 1 - self.rate
        self.mask = self.noise.bernoulli(keep_probability, x.shape).astype(x.dtype)
        self.mask /= keep_probability
        return x * self.mask

    def input_grad(self, dy: Array) -> Array:
        if not self.training:
            return dy
        return dy * self.mask
