"""The confidence interval of a mean difference that varies with both the seed and the test sample."""

import numpy as np

from mltoolkit.utils.arrays import Array

QUADRATURE_POINT_COUNT = 50_001


def compute_t_quantile(confidence: float, degrees_of_freedom: float) -> float:
    """Return t such that P(|T| ≤ t) = ``confidence`` for Student's T with ν ≥ 1 degrees of freedom.

    With T = √ν·tan θ, the density of θ is proportional to cos(θ)^(ν − 1).
    """
    angles = np.linspace(0, np.pi / 2, QUADRATURE_POINT_COUNT)
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    cumulative = np.cumsum(density[1:] + density[:-1])  # the trapezoidal rule
    angle = np.interp(confidence, cumulative / cumulative[-1], angles[1:])
    return float(np.sqrt(degrees_of_freedom) * np.tan(angle))


def compute_half_width(differences: Array, confidence: float, fold_count: int = 1) -> float:
    """The half-width of the interval for the mean of ``differences``, shaped (S seeds, N samples).

    ::

        variance = var(seed means) / S + c·var(sample means) / N

    The noise of a single entry enters both terms, which errs on the wide side. In k-fold cross-validation the
    training sets overlap, so c = 1 + k / (k − 1) (Nadeau and Bengio 2003); otherwise c = 1. The degrees of freedom
    are Satterthwaite's. The result is NaN with fewer than two seeds or samples.
    """
    seed_count, sample_count = differences.shape
    if seed_count < 2 or sample_count < 2:
        return np.nan
    seed_variance = differences.mean(axis=1).var(ddof=1) / seed_count
    sample_variance = differences.mean(axis=0).var(ddof=1) / sample_count
    if fold_count > 1:
        sample_variance *= 1 + fold_count / (fold_count - 1)
    variance = seed_variance + sample_variance
    if variance == 0:
        return 0.0
    seed_share = seed_variance / variance
    degrees_of_freedom = 1 / (seed_share**2 / (seed_count - 1) + (1 - seed_share) ** 2 / (sample_count - 1))
    return compute_t_quantile(confidence, degrees_of_freedom) * float(np.sqrt(variance))
