"""The standard normal distribution for arrays. numpy has no error function."""

import math
from functools import cache

import numpy as np

from mltoolkit.utils.arrays import Array

TAIL_SCALE = 4.0  # s in t = (|x| − s) / (|x| + s)
MAX_TAIL_INPUT = 37.0  # Φ(−37) is about 6e-300
DEGREES_BY_ITEMSIZE = {4: 10, 8: 22}  # higher degrees do not reduce the error in float32 and float64


@cache
def _fit_tail_polynomial(degree: int) -> list[float]:
    """Return the coefficients of P(t) ≈ Φ(−|x|)·exp(x²/2), highest power first, fitted to ``math.erfc``."""
    max_t = (MAX_TAIL_INPUT - TAIL_SCALE) / (MAX_TAIL_INPUT + TAIL_SCALE)
    t = (np.polynomial.chebyshev.chebpts1(8 * degree) + 1) * (max_t + 1) / 2 - 1
    magnitudes = TAIL_SCALE * (1 + t) / (1 - t)
    ratios = [math.erfc(z) * math.exp(z * z) / 2 for z in magnitudes / math.sqrt(2)]
    chebyshev_coefficients = np.polynomial.chebyshev.chebfit(t, ratios, degree)
    return [float(value) for value in np.polynomial.chebyshev.cheb2poly(chebyshev_coefficients)[::-1]]


def compute_normal_pdf(x: Array) -> Array:
    """φ(x) = exp(−x²/2) / √(2π)"""
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def compute_normal_cdf(x: Array) -> Array:
    """Φ(x) = 1 − Φ(−x),  Φ(−|x|) = exp(−x²/2)·P(t),  t = (|x| − s) / (|x| + s)"""
    magnitude = np.abs(x)
    t = (magnitude - TAIL_SCALE) / (magnitude + TAIL_SCALE)
    leading_coefficient, *coefficients = _fit_tail_polynomial(DEGREES_BY_ITEMSIZE[x.itemsize])
    tail = np.full_like(x, leading_coefficient)
    for coefficient in coefficients:  # Horner's method
        tail *= t
        tail += coefficient
    tail *= np.exp(-0.5 * x * x)
    return tail + (x > 0) * (1 - 2 * tail)
