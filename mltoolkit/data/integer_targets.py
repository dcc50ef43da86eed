"""Infer from their histogram whether integer targets are class ids or measurements."""

import numpy as np

from mltoolkit.utils.arrays import Array

MAX_ARBITRARY_LABEL_COUNT = 4  # this many distinct values are labels, whatever the values are
MAX_IMBALANCED_CLASS_COUNT = 10
MAX_INFERRED_CLASS_COUNT = 20
MIN_SAMPLES_PER_CLASS = 5


def infer_integer_task(y: Array) -> tuple[str, str]:
    """Return the task and the reason for it. Raise ValueError if both tasks are plausible."""
    values, counts = np.unique(y, return_counts=True)
    values = values.astype(np.float64)  # differences overflow in small integer dtypes
    reason = f"integers with {len(values)} distinct values"
    if len(values) <= MAX_ARBITRARY_LABEL_COUNT:
        return "classification", reason
    if len(y) < 2 * len(values):
        return "regression", reason
    if len(values) <= MAX_INFERRED_CLASS_COUNT and _is_label_histogram(values, counts):
        return "classification", reason
    if len(values) > MAX_INFERRED_CLASS_COUNT and not _is_id_histogram(values, counts):
        return "regression", reason
    raise ValueError(
        f"y has {len(values):,} distinct integers from {values[0]:.0f} to {values[-1]:.0f}, which could be class ids "
        'or measurements such as marks, counts or prices. Pass task="classification" or task="regression".'
    )


def _is_label_histogram(values: Array, counts: Array) -> bool:
    """Whether 5 to 20 distinct values are class labels beyond reasonable doubt."""
    if not 0 <= values[0] <= MAX_IMBALANCED_CLASS_COUNT or _compute_density(values) < 0.5:
        return False
    if len(values) > MAX_IMBALANCED_CLASS_COUNT:
        is_balanced = counts.max() <= 5 * counts.min()
        return bool(values[0] <= 1 and is_balanced)
    # A short ordinal scale, such as a quality from 3 to 8, is a set of classes. Counts start at 0.
    is_short_scale = values[0] > 0 and len(values) <= 7
    return bool(is_short_scale or not _has_unimodal_tail(counts))


def _is_id_histogram(values: Array, counts: Array) -> bool:
    """Whether more than 20 distinct values could be class ids."""
    if _compute_density(values) < 0.8 or np.median(counts) < MIN_SAMPLES_PER_CLASS:
        return False
    if values[0] not in (0, 1):
        return bool(counts.max() - counts.min() <= 1)  # equal counts come from a design, not from a measurement
    return bool(counts.min() >= MIN_SAMPLES_PER_CLASS or not _has_unimodal_tail(counts))


def _compute_density(values: Array) -> float:
    """The fraction of the integers between the first and last of the sorted ``values`` that occur."""
    return float(len(values) / (values[-1] - values[0] + 1))


def _has_unimodal_tail(counts: Array) -> bool:
    """Whether ``counts`` has one peak, up to sampling noise, and decays to under 1/15 of it at either end.

    The square root of a Poisson count has a standard deviation of 1/2, so a dip of up to 2 is noise.
    """
    roots = np.sqrt(counts)
    envelope = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    is_unimodal = (envelope - roots).max() <= 2
    return bool(is_unimodal and 15 * min(counts[0], counts[-1]) < counts.max())
