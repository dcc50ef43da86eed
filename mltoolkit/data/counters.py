"""Find counter columns, such as patient numbers, that reveal the target because the table was sorted by it."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from mltoolkit.utils.arrays import Array

MIN_SAMPLE_COUNT = 20
TIME_NAME = re.compile(r"(?i)(.*[\W_])?(t|time|timestamp|date|year|yr|month|week|day|hour|minute|second)s?([\W_].*)?")


def is_counter(column: pd.Series) -> bool:
    """Whether ``column`` holds distinct integers that are sorted, or that cover at least half of their range."""
    if column.dtype.kind not in "iuf" or len(column) < MIN_SAMPLE_COUNT:
        return False
    values = column.to_numpy(np.float64, na_value=np.nan)
    if not _are_distinct_integers(values[:1000]):  # rejects most columns without a full pass
        return False
    values = values[~np.isnan(values)]
    if len(values) < 0.9 * len(column) or not _are_distinct_integers(values):
        return False
    increasing_fraction = np.mean(np.diff(values) > 0)
    return bool(np.ptp(values) < 2 * len(values) or not 0.05 < increasing_fraction < 0.95)


def check_counter_columns(
    frame: pd.DataFrame, roles: Mapping[str, tuple[str, str]], sample_indices: Array, y: Array, task: str
) -> None:
    """Raise ValueError if ``y`` is sorted along a counter column whose role was inferred.

    ``y`` holds the targets of ``frame.iloc[sample_indices]``. Such a column is either an id that leaks the target or a
    real feature, and its values do not distinguish the two.
    """
    if frame.shape[1] < 2 or len(sample_indices) < MIN_SAMPLE_COUNT:
        return
    for name, column in frame.items():
        if roles[str(name)] != ("number", "") or not is_counter(column) or TIME_NAME.fullmatch(str(name)):
            continue
        counter = column.to_numpy(np.float64, na_value=np.nan)[sample_indices]
        present_count = np.count_nonzero(~np.isnan(counter))
        order = np.argsort(counter)[:present_count]  # NaN sorts last
        for target in y[order].reshape(len(order), -1).T:
            if task == "classification":
                is_sorted = _are_labels_grouped(target)
            else:
                is_sorted = _are_values_sorted(counter[order], pd.to_numeric(target, errors="coerce"))
            if is_sorted:
                raise ValueError(
                    f"Column {name!r} looks like a counter, and the target is sorted along it, so it would reveal "
                    f'the target. Pass roles={{{name!r}: "ignore"}} if it is an id, or roles={{{name!r}: "number"}} '
                    "if it is a real feature."
                )


def _are_distinct_integers(values: Array) -> bool:
    values = values[~np.isnan(values)]
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        return False
    return len(np.unique(values)) == len(values)


def _are_labels_grouped(labels: Array) -> bool:
    """Whether adjacent labels differ under a quarter as often as in random order, where the rate is 1 − Σ p²."""
    codes = pd.factorize(labels)[0]
    fractions = np.bincount(codes) / len(codes)
    return bool(np.mean(codes[1:] != codes[:-1]) < (1 - np.sum(fractions**2)) / 4)


def _are_values_sorted(counter: Array, values: Array) -> bool:
    """Whether ``values`` are monotonic with irregular steps, as a sorted sample is. A function on a grid is smooth."""
    steps = np.diff(values.astype(np.float64))
    if min(np.mean(steps > 0), np.mean(steps < 0)) > 0.01 * np.mean(steps != 0):
        return False
    slopes = steps / np.diff(counter)
    return bool(np.abs(np.diff(slopes)).mean() > 0.75 * np.abs(slopes).mean())
