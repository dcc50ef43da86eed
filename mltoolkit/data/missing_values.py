"""Replace ``na_values`` with NaN, and reject sentinels that ``na_values`` does not cover."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from mltoolkit.data.column_matching import match_column_names
from mltoolkit.data.sentinels import find_sentinels
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MIN_DISTINCT_FEATURE_VALUES = 3
MIN_DISTINCT_TARGET_VALUES = 5  # class labels such as 1, 2, 3 and 99 are not sentinels


def mask_missing_values(
    x: Array | pd.DataFrame, y: Array, target_names: list[str], na_values: Any
) -> tuple[Array | pd.DataFrame, Array]:
    """Return ``x`` and ``y`` with missing values in place of ``na_values``. The arguments are not modified.

    Raise ValueError if a column that ``na_values`` does not cover has a sentinel.
    """
    na_values = normalize_na_values(na_values)
    feature_names = get_feature_names(x)
    target_names = target_names or ["y"]
    if is_per_column(na_values):
        names = feature_names + target_names
        matches = match_column_names(names, dict(na_values))
        unknown_names = [name for name, _ in na_values if name not in matches]
        if unknown_names:
            raise ValueError(
                f"na_values names the column {format_names(unknown_names)}, "
                f"but the columns are {format_names(names, 30)}."
            )
    if na_values is None or is_per_column(na_values):
        sentinels = _find_undeclared_sentinels(x, feature_names, na_values, MIN_DISTINCT_FEATURE_VALUES)
        targets: Array | pd.DataFrame = y  # images and sequences are searched as a whole, as in x
        if y.ndim <= 2:
            targets = pd.DataFrame(y.reshape(len(y), -1), copy=False)
        sentinels |= _find_undeclared_sentinels(targets, target_names, na_values, MIN_DISTINCT_TARGET_VALUES)
        _check_no_sentinels(sentinels)
    return mask_features(x, feature_names, na_values), mask_targets(y, target_names, na_values)


def normalize_na_values(na_values: Any) -> list[Any] | None:
    """Convert ``na_values`` to JSON data: None, a list of values, or a list of [column name, values] pairs."""
    if isinstance(na_values, Mapping):
        if not na_values:
            return None
        na_values = [[name, values] for name, values in na_values.items()]
    if na_values is None:
        return None
    if is_per_column(na_values):
        return [[str(name), _normalize_values(values)] for name, values in na_values]
    return _normalize_values(na_values)


def get_feature_names(x: Array | pd.DataFrame) -> list[str]:
    """Return a DataFrame's column names, a 2-D array's column indices, or ["x"] for any other array."""
    if isinstance(x, pd.DataFrame):
        return list(x.columns)
    if x.ndim == 2:
        return [str(index) for index in range(x.shape[1])]
    return ["x"]


def mask_features(x: Any, names: Sequence[str], na_values: list[Any] | None) -> Any:
    """Return the array or DataFrame ``x``, whose columns are ``names``, with NaN in place of ``na_values``."""
    if not na_values:
        return x
    values_by_name = resolve_columns(names, na_values)
    if isinstance(x, pd.DataFrame):
        columns = {}
        for name, (label, column) in zip(names, x.items(), strict=True):
            if values := values_by_name.get(name):
                column = column.mask(_match_cells(column, values))
            columns[label] = column.array
        return pd.DataFrame(columns, x.index)
    is_missing = _match_columns(x, names, values_by_name)
    if not is_missing.any():
        return x
    masked = x.astype(np.promote_types(x.dtype, np.float32))
    masked[is_missing] = np.nan
    return masked


def mask_targets(y: Array, names: list[str], na_values: list[Any] | None) -> Array:
    """Return ``y`` with NaN in place of ``na_values``. Labels become objects, so that integers stay integers."""
    if not na_values:
        return y
    names = names or ["y"]
    is_missing = _match_columns(y, names, resolve_columns(names, na_values))
    if not is_missing.any():
        return y
    if y.dtype.kind != "f":
        y = y.astype(object)
    return np.where(is_missing, np.nan, y)


def is_per_column(na_values: Any) -> TypeGuard[list[list[Any]]]:
    """Whether ``na_values`` is a list of [column name, values] pairs."""
    if not isinstance(na_values, list) or not na_values:
        return False
    return all(isinstance(item, list) and len(item) == 2 for item in na_values)


def _normalize_values(values: Any) -> list[Any]:
    if not pd.api.types.is_list_like(values):
        values = [values]
    normalized = []
    for value in values:
        if isinstance(value, np.floating):
            value = float(str(value))  # str gives the shortest decimal form of a float32
        elif isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise TypeError(
                "na_values must be a number, a string, a list of them, or a mapping from column names to them; "
                f"got the value {value!r}."
            )
        normalized.append(value)
    return normalized


def resolve_columns(names: Sequence[str], na_values: Any) -> dict[str, list[Any]]:
    """Map each of ``names`` that the normalized ``na_values`` covers to its values."""
    if na_values is None:
        return {}
    if not is_per_column(na_values):
        return dict.fromkeys(names, na_values)
    declared = dict(na_values)
    return {name: declared[key] for key, name in match_column_names(names, declared).items()}


def _match_columns(array: Array, names: Sequence[str], values_by_name: dict[str, list[Any]]) -> Array:
    """Return a mask of the missing elements of ``array``. A single name applies to all of ``array``."""
    columns = array.reshape(-1, len(names))
    is_missing = np.zeros(columns.shape, bool)
    for index, name in enumerate(names):
        if values := values_by_name.get(name):
            is_missing[:, index] = _match_cells(columns[:, index], values)
    return is_missing.reshape(array.shape)


def _match_cells(column: Array | pd.Series, values: list[Any]) -> Array:
    """Whether each cell equals one of ``values``, as text or as a number."""
    numbers = pd.to_numeric(np.array(values, object), errors="coerce").astype(np.float64)
    numbers = numbers[~np.isnan(numbers)]
    if column.dtype.kind in "iuf":
        cells = np.asarray(column)
        if cells.dtype.kind == "f":
            numbers = numbers.astype(cells.dtype)
        return np.isin(cells, numbers)
    codes, distinct = pd.factorize(np.asarray(column, object))
    texts = pd.Series([str(value).strip() for value in distinct], dtype=object)
    is_match = texts.isin(values) | pd.to_numeric(texts, errors="coerce").isin(numbers)
    return np.append(is_match, False)[codes]  # the code -1 is a cell that is already missing


def _find_undeclared_sentinels(
    x: Array | pd.DataFrame, names: list[str], na_values: list[Any] | None, min_distinct_count: int
) -> dict[str, list[float]]:
    """Return the sentinels in the columns that ``na_values`` does not cover. 4-D images are not checked."""
    if x.ndim > 3:
        return {}
    if len(names) == 1 and x.shape[1:] != (1,):
        x = np.asarray(x).reshape(-1, 1)
        if x.dtype.kind not in "iuf":
            return {}
    declared = resolve_columns(names, na_values)
    sentinels = find_sentinels(x, min_distinct_count)
    return {names[index]: values for index, values in sentinels.items() if names[index] not in declared}


def _check_no_sentinels(sentinels: dict[str, list[float]]) -> None:
    if not sentinels:
        return
    values = sorted({value for column_values in sentinels.values() for value in column_values})
    text = ", ".join(f"{value:.12g}" for value in values)
    raise ValueError(
        f"Column {format_names(sentinels)} contains {text}, far outside the range of its other values. "
        f"If that is a code for a missing value, pass na_values=[{text}], or a mapping from column names to values. "
        "If it is a real value, pass na_values=[]."
    )
