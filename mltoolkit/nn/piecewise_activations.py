"""Activation functions that are defined by clipping, as in networks for mobile devices."""

import math
from numbers import Real

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array


def _check_bound(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"Clip's {name} must be a finite number, or None for no bound; got {value!r}.")
    return float(value)


class Clip(Layer):
    """y = min(max(x, low), high),  dy/dx = 1 where low ≤ x ≤ high. A bound of None is not applied."""

    stackable = True
    supports_kv_cache = True

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        self.low = _check_bound("low", low)
        self.high = _check_bound("high", high)
        if low is None and high is None:
            raise ValueError("Clip needs low, high or both, as in Clip(-1, 1).")
        if low is not None and high is not None and low >= high:
            raise ValueError(f"Clip's low must be below its high; got low={low!r} and high={high!r}.")

    def forward(self, x: Array) -> Array:
        y = np.clip(x, self.low, self.high)
        self.is_unclipped = y == x
        return y

    def input_grad(self, dy: Array) -> Array:
        return dy * self.is_unclipped


class ReLU6(Layer):
    """y = min(max(x, 0), 6),  dy/dx = 1 where 0 < x < 6"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        self.y = np.clip(x, 0, 6)
        return self.y

    def input_grad(self, dy: Array) -> Array:
        return dy * ((self.y > 0) & (self.y < 6))


class HardSigmoid(Layer):
    """y = ReLU6(x + 3) / 6,  dy/dx = 1/6 where |x| < 3"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        self.x = x
        return np.clip(x + 3, 0, 6) / 6

    def input_grad(self, dy: Array) -> Array:
        return dy * (np.abs(self.x) < 3) / 6


class HardSwish(HardSigmoid):
    """y = x·HardSigmoid(x)  (Howard et al. 2019)"""

    stackable = True
    supports_kv_cache = True

    def forward(self, x: Array) -> Array:
        self.gate = super().forward(x)
        return x * self.gate

    def input_grad(self, dy: Array) -> Array:
        """dx = dy·(HardSigmoid(x) + x·HardSigmoid′(x))"""
        return dy * self.gate + super().input_grad(dy * self.x)
