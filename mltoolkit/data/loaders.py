"""Create a dataset from a table file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import convert_to_array_or_frame, convert_to_numbers, find_column, is_mostly_numeric
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.missing_values import mask_features, normalize_na_values
from mltoolkit.data.roles import contains_dates
from mltoolkit.data.table_reader import read_training_table
from mltoolkit.data.tables.letter_case import merge_spellings
from mltoolkit.data.tables.source import FileOptions
from mltoolkit.utils.validation import check_type, format_names

FILE_OPTION_NAMES = ("sep", "decimal", "header", "sheet", "encoding")


def read_table(
    path: str | PathLike[str],
    target: str | int | Sequence[str | int],
    *,
    case_sensitive: bool | None = None,
    **options: Any,
) -> Dataset:
    """Read a delimited text, Excel, ARFF or Parquet file. Print the result to see what was done with each column.

    ``target`` is a column's name in any letter case, its index (−1 is the last), or a list of them.
    ``options`` are ``Dataset``'s keywords. ``sep``, ``decimal``, ``header``, ``sheet`` and ``encoding``
    are detected unless provided. ``case_sensitive`` sets whether values that differ only in letter case are distinct.
    """
    path = Path(path).expanduser()
    if isinstance(target, str | int):
        target = [target]
    targets = list(target)
    file_options = FileOptions(**{name: options.pop(name) for name in FILE_OPTION_NAMES if name in options})
    roles = options.get("roles") or {}
    check_type("roles", roles, Mapping, '{"zip": "category", "notes": "ignore"}')
    if isinstance(options.get("groups"), str):
        roles = {options["groups"]: "ignore", **roles}  # group ids are read verbatim, so "007" and "7" differ
    if case_sensitive is not None:
        check_type("case_sensitive", case_sensitive, bool, "True")
    na_values = normalize_na_values(options.get("na_values"))
    header_names = [str(name) for name in targets if isinstance(name, str)]
    frame, schema, notes = read_training_table(path, header_names, roles, na_values, file_options)
    frame = pd.DataFrame(convert_to_array_or_frame(frame))
    columns = list(frame.columns)
    schema.targets = list(dict.fromkeys(find_column(columns, name, "target") for name in targets))
    if len(schema.targets) in (0, len(columns)):
        raise ValueError(f"{path} needs a target and a feature; it has the columns {format_names(columns)}.")
    if isinstance(options.get("groups"), str):
        group_column = find_column(columns, options["groups"], "groups")
        if group_column in schema.targets:
            raise ValueError(f"groups={group_column!r} names the target. Name the column that identifies the groups.")
    ignored_names = {find_column(columns, name, "roles") for name, role in roles.items() if role == "ignore"}
    for name in frame.select_dtypes(exclude=["number", "bool", "category"]):
        if name not in ignored_names:
            frame[name] = merge_spellings(frame[name], case_sensitive)

    y = frame[schema.targets]
    is_nominal = len(schema.targets) == 1 and isinstance(y.dtypes.iloc[0], pd.CategoricalDtype)
    if is_nominal and options.get("task") is None:
        options["task"] = "classification"
    y = mask_features(y, schema.targets, na_values)
    y = pd.DataFrame({name: _convert_target(y[name], options.get("task")) for name in schema.targets})
    data = Dataset(frame.drop(columns=schema.targets), y, **options)
    data.name = path.stem
    data.left_out[:0] = notes
    data.inputs.table_schema = schema.to_dict()
    return data


def _convert_target(column: pd.Series, task: str | None) -> pd.Series:
    if contains_dates(column):
        raise ValueError(f"The target {column.name!r} contains dates. Convert them to numbers, such as days, first.")
    if pd.api.types.infer_dtype(column) == "boolean" or not is_mostly_numeric(column):
        return column
    if task == "classification" and not pd.api.types.is_numeric_dtype(column):
        return column
    numbers = pd.Series(convert_to_numbers(column, 'pass task="classification" if it is a label'), column.index)
    present_values = numbers.dropna()
    is_exact_integer = (present_values == np.round(present_values)) & (present_values.abs() < 2**53)
    if not is_exact_integer.all():
        return numbers
    integers = numbers.astype("Int64")
    if integers.hasnans:
        return integers.astype(object)
    return integers.astype("int64")
