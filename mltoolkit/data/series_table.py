"""Convert the ``table`` argument of ``TimeSeriesDataset`` to numeric columns in time order."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import convert_to_array_or_frame, convert_to_numbers, find_column
from mltoolkit.data.missing_values import mask_missing_values, normalize_na_values
from mltoolkit.data.roles import assign_roles, contains_dates
from mltoolkit.data.table_reader import read_training_table
from mltoolkit.data.tables.source import FileOptions
from mltoolkit.data.timestamps import find_time_column, parse_timestamps
from mltoolkit.utils.validation import check_type, format_names


@dataclass
class SeriesTable:
    frame: pd.DataFrame  # float64 features, indexed by ascending timestamps or row numbers
    target_names: list[str]
    roles: dict[str, tuple[str, str]]  # column name → (role, reason)
    notes: list[str]  # on the skipped lines of a file


def load_series_table(
    table: Any, target: Any, time: str | int | None, roles: Mapping[str, str], na_values: Any, file_options: Any
) -> SeriesTable:
    """The arguments are those of ``TimeSeriesDataset``."""
    check_type("roles", roles, Mapping, '{"notes": "ignore"}')
    targets = []
    if isinstance(target, list | tuple):
        targets = list(target)
    elif target is not None:
        targets = [target]
    notes: list[str] = []
    if isinstance(table, str | PathLike):
        header_names = [name for name in targets if isinstance(name, str)]
        table, _, notes = read_training_table(
            Path(table).expanduser(), header_names, roles, normalize_na_values(na_values), FileOptions(**file_options)
        )
    elif file_options:
        raise TypeError(f"{format_names(file_options)} applies only if table is a file path.")
    frame = _convert_table(table)
    columns = list(frame.columns)
    target_names = list(dict.fromkeys(find_column(columns, name, "target") for name in targets))
    explicit_roles = {find_column(columns, name, "roles"): role for name, role in roles.items()}

    frame, time_name = _index_by_time(frame, time, list(explicit_roles))
    explicit_roles.pop(str(time_name), None)
    if time_name in target_names:
        raise ValueError(f"The target {time_name!r} is the time column. Select a numeric column as the target.")
    if not target_names:
        if frame.shape[1] != 1:
            raise ValueError(f"Pass target=, the column to forecast: one of {format_names(frame.columns)}.")
        target_names = list(frame.columns)
    frame = pd.DataFrame(mask_missing_values(frame, np.zeros(len(frame)), [], na_values)[0])
    for name in target_names:
        if explicit_roles.setdefault(name, "number") != "number":
            raise ValueError(f"The target {name!r} is also an input of the forecast. Remove it from roles.")
        frame[name] = convert_to_numbers(frame[name], "select a numeric target")
    frame, column_roles = assign_roles(frame, explicit_roles)
    _check_numeric_features(frame, column_roles)
    if time_name is not None:
        column_roles[time_name] = ("ignore", "timestamps")
    values = frame.to_numpy(np.float64, na_value=np.nan)
    return SeriesTable(pd.DataFrame(values, frame.index, frame.columns, copy=False), target_names, column_roles, notes)


def _convert_table(table: Any) -> pd.DataFrame:
    converted = convert_to_array_or_frame(table)
    if converted.ndim > 2 or 0 in converted.shape or len(converted) < 2:
        raise ValueError(
            f"table must have one row per time step, shaped (steps,) or (steps, features); got {converted.shape}. "
            'For existing windows, use Dataset(x, y, split="ordered").'
        )
    return pd.DataFrame(converted).rename(columns=str)


def _index_by_time(frame: pd.DataFrame, time: str | int | None, role_names: list[str]) -> tuple[pd.DataFrame, Any]:
    """Return ``frame`` sorted and indexed by its timestamps, and the name of the column that held them, or None."""
    if isinstance(frame.index, pd.MultiIndex):
        raise ValueError("table has a MultiIndex. Select one series, or unstack several series into columns.")
    index = frame.index.to_series()
    if time is None:
        uses_index = contains_dates(index)
    else:
        uses_index = time == frame.index.name and time not in frame
    if uses_index:
        return frame.set_axis(parse_timestamps(index)).sort_index(), None
    candidates = frame
    if time is None:
        candidates = frame.drop(columns=role_names)
    time_name = find_time_column(candidates, time)
    if time_name is None:
        return frame.reset_index(drop=True), None
    times = parse_timestamps(frame[time_name])
    return frame.drop(columns=time_name).set_axis(times).sort_index(), time_name


def _check_numeric_features(frame: pd.DataFrame, roles: Mapping[str, tuple[str, str]]) -> None:
    for name, column in frame.items():
        if roles[str(name)][0] == "category":
            raise ValueError(
                f"Column {name!r} is categorical, and windows hold only numbers. Pass roles={{{name!r}: "
                f'"ignore"}}, or encode it with pd.get_dummies(table, columns=[{name!r}]).'
            )
        is_infinite = np.isinf(column.to_numpy(np.float64, na_value=np.nan))
        if is_infinite.any():
            raise ValueError(
                f"Column {name!r} has an infinite value at {frame.index[is_infinite][0]}. "
                "Replace it with a finite number, or with NaN."
            )
