"""Validate the ``sample_weight`` argument of ``Dataset``."""

from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import check_index_order
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names


def extract_weight_column(x: Any, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return ``x`` without the column ``name``, and that column."""
    if not isinstance(x, pd.DataFrame):
        raise ValueError(f"sample_weight={name!r} names a column, and x is not a DataFrame. Pass an array of weights.")
    if name not in x.columns:
        raise ValueError(f"sample_weight names the column {name!r}, but the columns are {format_names(x.columns, 30)}.")
    return x.drop(columns=name), x[name]


def get_held_out_weights(argument: Any, name: str) -> Array | None:
    """The column ``name`` of ``validation=(x, y)``, or None if it has no such column."""
    if not isinstance(argument, tuple | list) or len(argument) != 2:
        return None
    x = argument[0]
    if not isinstance(x, pd.DataFrame) or name not in x.columns:
        return None
    try:
        return convert_sample_weights(x[name], x, len(x), len(x))
    except ValueError as error:
        raise ValueError(f"In the column {name!r} of validation=(x, y): {error}") from None


def remove_weight_column(argument: Any, name: str) -> Any:
    """Drop the column ``name`` from ``validation=(x, y)`` or ``test=(x, y)``."""
    if isinstance(argument, tuple | list) and len(argument) == 2 and isinstance(argument[0], pd.DataFrame):
        return argument[0].drop(columns=name, errors="ignore"), argument[1]
    return argument


def convert_sample_weights(sample_weight: Any, x: Any, sample_count: int, total_count: int) -> Array:
    """Return the weights of the ``sample_count`` samples of ``x``, followed by ones up to ``total_count``."""
    check_index_order(x, sample_weight, "sample_weight")
    try:
        weights = np.ma.filled(np.ma.asarray(sample_weight, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold a number for each sample: {error}") from None
    if weights.shape not in ((sample_count,), (sample_count, 1)):
        raise ValueError(f"sample_weight must be shaped ({sample_count},), like the samples of x; got {weights.shape}.")
    weights = weights.ravel()
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"sample_weight must be finite and non-negative; got {weights[index]} in row {index} (zero-based)."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to train on.")
    return np.concatenate([weights, np.ones(total_count - sample_count)])
