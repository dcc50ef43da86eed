"""Detect regression targets with a cap or two scales."""

from collections.abc import Iterator

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.targets import TargetScaler
from mltoolkit.models.model import Model
from mltoolkit.results.tracing import select_evenly
from mltoolkit.utils.arrays import Array

MAX_SAMPLES = 20_000  # of each split
MAX_TARGET_COLUMNS = 100
MIN_SAMPLE_COUNT = 5  # of a cap or a cluster
MIN_SAMPLE_FRACTION = 0.015  # of a cap or a cluster
MIN_DISTINCT_VALUES = 15  # a target with fewer is a rating or a count, in which ties are expected
MIN_SCALE_RATIO = 8


def check_regression_targets(model: Model, data: Dataset) -> Iterator[str]:
    """Check the training and validation targets of a regression with at most ``MAX_TARGET_COLUMNS`` columns."""
    targets = model.targets
    if not isinstance(targets, TargetScaler) or data.train.y.ndim > 2 or targets.output_dim > MAX_TARGET_COLUMNS:
        return
    splits = [split.y[select_evenly(len(split), MAX_SAMPLES)] for split in (data.train, data.validation)]
    y = np.concatenate(splits).astype(np.float64)
    y = y.reshape(len(y), -1)
    names = [f"target {name!r}" for name in targets.names]
    if len(names) != y.shape[1]:
        names = [f"target column {index}" for index in range(y.shape[1])]
    if not targets.names and y.shape[1] == 1:
        names = ["target"]
    yield from _check_column_scales(y.std(axis=0), targets.scale, names)
    for check in (_check_two_scales, _check_cap):
        findings = [finding for name, column in zip(names, y.T, strict=True) for finding in check(column, name)]
        yield from findings[:3]


def _check_column_scales(std: Array, scale: Array, names: list[str]) -> Iterator[str]:
    """Compare the standard deviations of the columns as the loss reads them, which is ``std / scale``."""
    scaled_std = np.where(std > 0, std / scale, np.nan)
    if np.isnan(scaled_std).all() or not (scale == 1).all():
        return
    largest = np.nanargmax(scaled_std)
    smallest = np.nanargmin(scaled_std)
    if scaled_std[largest] > MIN_SCALE_RATIO * scaled_std[smallest]:
        yield (
            f"The target columns have different scales: {names[largest]} has a standard deviation of "
            f"{std[largest]:.3g} and {names[smallest]} of {std[smallest]:.3g}, so the first dominates the loss. "
            "Pass scale=True to the Dataset, or standardize each column."
        )


def _get_min_count(sample_count: int) -> int:
    return max(MIN_SAMPLE_COUNT, round(MIN_SAMPLE_FRACTION * sample_count))


def _check_two_scales(y: Array, name: str) -> Iterator[str]:
    """Split log|y| where the between-cluster variance is largest (Otsu's method), and test the separation.

    The separation is (μ₂ − μ₁) / (σ₁ + σ₂). It is 1.3 for one normal distribution, and 1.7 for a uniform one.
    """
    logs = np.sort(np.log10(np.abs(y[y != 0])))
    if len(np.unique(logs)) < MIN_DISTINCT_VALUES:
        return
    lower_counts = np.arange(1, len(logs))
    centered_sums = np.cumsum(logs - logs.mean())[:-1]
    between_variance = centered_sums**2 / (lower_counts * (len(logs) - lower_counts))
    lower, upper = np.split(logs, [between_variance.argmax() + 1])
    is_separated = upper.mean() - lower.mean() > 2.4 * (lower.std() + upper.std())
    lower_median = 10 ** np.median(lower)
    upper_median = 10 ** np.median(upper)
    ratio = upper_median / lower_median
    if is_separated and ratio >= MIN_SCALE_RATIO and min(len(lower), len(upper)) >= _get_min_count(len(logs)):
        yield (
            f"The {name} has two scales: {len(lower):,} values have a magnitude near {lower_median:.3g} and "
            f"{len(upper):,} near {upper_median:.3g}, a factor of {ratio:,.0f}. If they were recorded in two units, "
            "convert them to one. Otherwise train on the logarithm of the target."
        )


def _check_cap(y: Array, name: str) -> Iterator[str]:
    """A cap is an extreme value that is far more frequent than the 5 nearest values. A minimum of 0 is no cap."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < MIN_DISTINCT_VALUES:
        return
    extremes = [("maximum", values[-1], counts[-1], counts[-6:-1])]
    if values[0] != 0:
        extremes.append(("minimum", values[0], counts[0], counts[1:6]))
    for extreme, value, count, neighbor_counts in extremes:
        if count >= _get_min_count(len(y)) and count >= 4 * neighbor_counts.max():
            yield (
                f"The {name} looks capped at {value:.5g}: {count:,} of {len(y):,} training and validation samples "
                f"({count / len(y):.1%}) equal that {extreme}. Their true values may lie beyond it, so predictions "
                "near it are biased. Drop those samples, or clip predictions to the cap and score them separately."
            )
