"""Convert input data to a numeric array or a DataFrame, and convert its columns to numbers or category codes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.number_parsing import MISSING_MARKERS, NUMERIC_MISSING_MARKERS
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names, suggest_closest_match


def convert_to_array_or_frame(x: Any) -> Array | pd.DataFrame:
    """Convert ``x`` to a numeric array if possible, or else to a DataFrame with unique string column names."""
    if isinstance(x, Mapping):
        x = pd.DataFrame({name: np.atleast_1d(values) for name, values in x.items()})
    elif isinstance(x, list) and x and isinstance(x[0], Mapping):
        x = pd.DataFrame(x)
    elif isinstance(x, pd.Series):
        x = x.to_frame()
    elif isinstance(x, list | tuple) and x and isinstance(x[0], np.ma.MaskedArray):
        x = np.ma.stack(x)
    if isinstance(x, np.ma.MaskedArray):
        x = _fill_masked(x)
    if not isinstance(x, pd.DataFrame):
        try:
            array = np.asanyarray(x)
        except ValueError:
            raise ValueError("The samples of x differ in length. Every sample must have the same features.") from None
        if array.ndim == 0:
            raise TypeError(f"x must be a dense array or a DataFrame; got a {type(x).__name__}.")
        if isinstance(array, np.matrix):
            array = np.asarray(array)
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind == "c" or array.ndim > 2:
            raise ValueError(f"x must contain real numbers; got dtype {array.dtype} and shape {array.shape}.")
        x = pd.DataFrame(x)
    frame = x.infer_objects()
    if frame.columns.inferred_type != "string":
        frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        duplicate_names = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"More than one column is named {format_names(duplicate_names)}. Rename or drop one.")
    return frame


def _fill_masked(x: np.ma.MaskedArray) -> Array:
    """Return a plain array with NaN in place of the masked elements."""
    if not np.ma.is_masked(x):
        return np.asarray(x)
    if x.dtype.kind in "biufc":
        return np.ma.filled(x.astype(np.promote_types(x.dtype, np.float32)), np.nan)
    return np.ma.filled(x.astype(object), np.nan)


def check_index_order(x: Any, y: Any, name: str = "y") -> None:
    """Samples are paired by position. Raise ValueError if pandas would pair them differently by their index."""
    if not isinstance(x, pd.Series | pd.DataFrame) or not isinstance(y, pd.Series | pd.DataFrame):
        return
    if len(x) == len(y) and not x.index.equals(y.index) and x.index.isin(y.index).all():
        raise ValueError(
            f"x and {name} have the same index labels in different orders. Pass {name}.loc[x.index] to pair them "
            f"by label, or {name}.to_numpy() to pair them by position."
        )


def normalize_column_name(name: str) -> str:
    """Return ``name`` case-folded, without spaces, underscores or hyphens."""
    return re.sub(r"[\s_-]", "", name).casefold()


def find_column(names: Sequence[str], requested: str | int, parameter_name: str) -> str:
    """Return the element of ``names`` that ``requested`` selects: by index, by exact name, or by normalized name."""
    if isinstance(requested, int) and -len(names) <= requested < len(names):
        return names[requested]
    requested_name = str(requested)
    if requested_name in names:
        matches = [requested_name]
    else:
        key = normalize_column_name(requested_name)
        matches = [name for name in names if normalize_column_name(name) == key]
    if len(matches) == 1 and matches[0]:
        return matches[0]
    raise ValueError(
        f"{parameter_name} names the column {requested!r}, but the {len(names)} columns are {format_names(names, 30)}."
        f"{suggest_closest_match(requested, names)}"
    )


def _parse_numbers(column: pd.Series) -> tuple[pd.Series, Array]:
    """Return ``column`` as numbers, and the indices of the cells that are neither numeric nor missing."""
    if column.dtype.kind in "biuf":
        return column, np.empty(0, int)
    cells = column.astype(object)
    numbers = pd.to_numeric(cells, errors="coerce")
    is_missing = cells.isna() | cells.isin(MISSING_MARKERS + NUMERIC_MISSING_MARKERS)
    return numbers, np.flatnonzero(numbers.isna() & ~is_missing)


def is_mostly_numeric(column: pd.Series) -> bool:
    """Whether the cells of ``column`` satisfy ``is_numeric_majority``."""
    numbers, unparsed_indices = _parse_numbers(column)
    distinct_word_count = column.iloc[unparsed_indices].nunique()
    return is_numeric_majority(numbers.count(), len(unparsed_indices), distinct_word_count)


def is_numeric_majority(number_count: int, word_count: int, distinct_word_count: int) -> bool:
    """Whether over half of the cells are numbers, or over 90% if there are more than five different words."""
    if distinct_word_count <= 5:
        return number_count > word_count
    return number_count > 9 * word_count


def convert_to_numbers(column: pd.Series, hint: str = "") -> Array:
    """Convert ``column`` to float64, with NaN for missing cells. Dates become days since 1970-01-01.

    ``hint`` is an alternative fix, appended to the error message for a non-numeric cell.
    """
    numbers, unparsed_indices = _parse_numbers(column)
    is_all_text = len(unparsed_indices) > 0 and numbers.count() == 0
    if column.dtype.kind == "M" or is_all_text:
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
        numbers = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        unparsed_indices = np.flatnonzero(numbers.isna() & column.notna())
    if len(unparsed_indices):
        index = unparsed_indices[0]
        message = (
            f"Column {column.name!r} must contain numbers (or ISO 8601 dates such as 2024-12-31), but row "
            f"{column.index[index]} has {column.iloc[index]!r}. Correct or clear that cell"
        )
        if hint:
            message += f", or {hint}"
        raise ValueError(f"{message}.")
    return numbers.to_numpy(np.float64, na_value=np.nan)


def factorize_as_text(column: pd.Series) -> tuple[Array, list[str]]:
    """Return each cell's index into the distinct values of ``column`` (−1 if missing), and those values as text."""
    codes, values = pd.factorize(column)
    texts = []
    for value in values:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        texts.append(str(value).strip())
    return codes, texts
