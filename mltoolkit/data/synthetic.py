"""Synthetic two-class datasets in two dimensions.

Each generator maps a curve parameter ``t`` in [0, 1) and a label of 0 or 1 to a point.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import RandomState

from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_non_negative


def generate_moons(t: Array, labels: Array, rng: RandomState) -> Array:
    sign = 1 - 2 * labels
    return np.c_[sign * (np.cos(np.pi * t) - 0.5), sign * (np.sin(np.pi * t) - 0.25)]


def generate_circles(t: Array, labels: Array, rng: RandomState) -> Array:
    radius = 1.2 - 0.7 * labels
    return np.c_[radius * np.cos(2 * np.pi * t), radius * np.sin(2 * np.pi * t)]


def generate_spirals(t: Array, labels: Array, rng: RandomState) -> Array:
    radius = 0.3 + 2.7 * np.sqrt(t)
    angle = np.pi * (radius + labels)
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)]


def generate_xor(t: Array, labels: Array, rng: RandomState) -> Array:
    sign = np.where(t < 0.5, -1, 1)
    magnitudes = rng.uniform(0.15, 1.5, (len(t), 2))
    return magnitudes * np.c_[sign, sign * (1 - 2 * labels)]


SYNTHETIC_GENERATORS: dict[str, Callable[[Array, Array, RandomState], Array]] = {
    "moons": generate_moons,
    "circles": generate_circles,
    "spirals": generate_spirals,
    "xor": generate_xor,
}


def generate_points(name: str, sample_count: int, noise: float) -> pd.DataFrame:
    """Return the columns x1, x2 and label, with Gaussian noise of standard deviation ``noise``. The seed is fixed."""
    sample_count = check_int("rows", sample_count, 2)
    noise = check_non_negative("noise", noise)
    rng = create_rng(0, "toys")
    labels = np.arange(sample_count) % 2
    t = rng.uniform(size=sample_count)
    points = SYNTHETIC_GENERATORS[name](t, labels, rng)
    points += rng.normal(0, noise, points.shape)
    return pd.DataFrame({"x1": points[:, 0], "x2": points[:, 1], "label": labels})
