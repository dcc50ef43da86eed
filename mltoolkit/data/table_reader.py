"""Parse a table file's columns: infer their types for training, or apply the stored types for prediction."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mltoolkit.data.column_matching import match_column_names
from mltoolkit.data.columns import factorize_as_text
from mltoolkit.data.missing_values import is_per_column, resolve_columns
from mltoolkit.data.number_parsing import MISSING_MARKERS
from mltoolkit.data.roles import MAX_CATEGORY_COUNT
from mltoolkit.data.tables.column_parsing import ColumnParser
from mltoolkit.data.tables.delimited import normalize_text
from mltoolkit.data.tables.letter_case import get_word_key
from mltoolkit.data.tables.schema import TableSchema
from mltoolkit.data.tables.source import FileOptions, TableSource, is_text_column, open_table, report_read_errors


def read_training_table(
    path: Path, target_names: Sequence[str], roles: Mapping[str, str], na_values: Any, options: FileOptions
) -> tuple[pd.DataFrame, TableSchema, list[str]]:
    """Return the table, indexed by row number, its schema, and notes on the skipped lines."""
    with report_read_errors(path):
        source = open_table(path, target_names, options, TableSchema(), _get_na_texts(na_values))
        schema = source.schema
        schema.na_values = na_values
        schema.units = [None] * len(schema.names)
        indices = _get_column_indices(source)
        matches = match_column_names(list(indices), [str(name) for name in roles])
        label_names = {matches.get(str(name)) for name, role in roles.items() if role != "number"}
        if source.text is None:
            _infer_typed_units(source, label_names)
        else:
            _infer_delimited_units(source, label_names)
        postal_indices = [
            index for name, index in indices.items() if name not in matches.values() and _is_postal_code(source, index)
        ]
        for index in postal_indices:
            schema.units[index] = None
        if source.text is not None:
            _parse_text_columns(source, schema, indices)
        for index in postal_indices:
            source.frame[index] = source.frame[index].astype("category")
    return _get_named_frame(source), schema, source.notes


def read_prediction_table(
    path: Path,
    columns: Sequence[str] | None,
    table_schema: dict[str, Any] | None,
    categories: Mapping[str, Sequence[str]] | None = None,
    **options: Any,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the samples in ``path`` for a model trained on ``columns``, and notes on the skipped lines.

    ``categories`` holds the model's values for each categorical column.
    """
    training_schema = TableSchema()
    if table_schema:
        training_schema = TableSchema.from_dict(table_schema)
    features = list(columns or ())
    categories = categories or {}
    known_values = {value for values in categories.values() for value in values}
    na_texts = _get_na_texts(training_schema.na_values)
    with report_read_errors(path):
        source = open_table(path, features, FileOptions(**options), training_schema, na_texts, known_values)
        source.schema.has_flags |= training_schema.has_flags
        if table_schema and not source.schema.has_header:
            source.schema.names = training_schema.match_columns_by_index(source.frame, features)
        file_indices = _get_column_indices(source)
        indices = file_indices
        if matches := match_column_names(list(file_indices), features):
            indices = {name: file_indices[match] for name, match in matches.items()}
        if table_schema:
            _apply_schema(source, training_schema, indices)
        else:
            _parse_without_schema(source, indices, categories)
        for name, values in categories.items():
            if name in indices:
                source.frame[indices[name]] = _match_categories(source.frame[indices[name]], values)
    return _get_named_frame(source), source.notes


def _infer_delimited_units(source: TableSource, label_names: Collection[str | None]) -> None:
    """Set ``source.schema.units``, and convert the numeric columns of a delimited file or workbook."""
    schema = source.schema
    indices = _get_column_indices(source)
    missing_by_name = resolve_columns(list(indices), schema.na_values)
    source.restore_text([index for name, index in indices.items() if name in label_names])
    for index, (name, dtype) in enumerate(zip(schema.names, source.frame.dtypes, strict=True)):
        if name is None or dtype.kind in "biuf":
            schema.units[index] = ""
            continue
        parser = _create_parser(source, index, missing_by_name.get(name, ()))
        if name in label_names:
            schema.units[index] = _infer_label_unit(parser)
        else:
            schema.units[index] = parser.infer_unit()
        unit = schema.units[index]
        if unit is not None:
            source.frame[index] = parser.get_numbers(unit)


def _infer_typed_units(source: TableSource, label_names: Collection[str | None]) -> None:
    """Set ``source.schema.units``, and convert the Parquet or ARFF text columns that hold formatted numbers."""
    schema = source.schema
    indices = _get_column_indices(source)
    missing_by_name = resolve_columns(list(indices), schema.na_values)
    for name, index in indices.items():
        column = source.frame[index]
        if column.dtype.kind in "biuf":
            schema.units[index] = ""
        elif name in label_names or not is_text_column(column):
            continue
        elif _is_plain_number_text(column, schema.decimal):
            schema.units[index] = ""  # Dataset converts the column
        else:
            parser = _create_parser(source, index, missing_by_name.get(name, ()))
            unit = parser.infer_unit()
            schema.units[index] = unit
            if unit is not None:
                source.frame[index] = parser.get_numbers(unit)


def _is_plain_number_text(column: pd.Series, decimal: str | None) -> bool:
    """Whether pandas can parse every cell, which is much faster than ``ColumnParser``."""
    if decimal == ",":
        return False
    try:
        pd.to_numeric(column)
    except ValueError:
        return False
    return True


def _apply_schema(source: TableSource, training_schema: TableSchema, indices: dict[str, int]) -> None:
    units = dict(zip(training_schema.names, training_schema.units, strict=True))
    missing_by_name = resolve_columns(list(indices), training_schema.na_values)
    dtypes = source.frame.dtypes
    for name, index in indices.items():
        unit = units.get(name)
        if unit is None or (not unit and dtypes[index].kind in "biuf") or not _is_parsable(source, index):
            continue
        parser = _create_parser(source, index, missing_by_name.get(name, ()))
        parser.check_unit(unit)
        source.frame[index] = parser.get_numbers(unit)
    if source.text is not None:
        _parse_text_columns(source, training_schema, indices)


def _parse_text_columns(source: TableSource, schema: TableSchema, indices: dict[str, int]) -> None:
    """Keep the cells of the columns that ``schema`` marks as text verbatim, apart from missing values."""
    units = dict(zip(schema.names, schema.units, strict=True))
    text_indices = {name: index for name, index in indices.items() if units.get(name) is None}
    missing_by_name = resolve_columns(list(text_indices), schema.na_values)
    literal_indices = []
    if is_per_column(schema.na_values):
        literal_indices = [text_indices[name] for name, values in missing_by_name.items() if not values]
    source.restore_text(list(text_indices.values()), literal_indices)
    for name, index in text_indices.items():
        if source.schema.has_flags or missing_by_name.get(name):
            source.frame[index] = _create_parser(source, index, missing_by_name.get(name, ())).get_text()


def _parse_without_schema(source: TableSource, indices: dict[str, int], categories: Mapping[str, Any]) -> None:
    """Keep categorical columns as text, and infer the type of the others."""
    text_indices = [index for name, index in indices.items() if name in categories]
    source.restore_text(text_indices)
    dtypes = source.frame.dtypes
    for index in set(indices.values()) - set(text_indices):
        if dtypes[index].kind not in "biuf" and _is_parsable(source, index):
            parser = _create_parser(source, index, ())
            unit = parser.infer_unit()
            if unit is not None:
                source.frame[index] = parser.get_numbers(unit)


def _is_parsable(source: TableSource, index: int) -> bool:
    """Whether ``ColumnParser`` accepts the column. Parquet also has types such as timestamps, which stay unchanged."""
    if source.text is not None:
        return True
    column = source.frame[index]
    return column.dtype.kind in "biuf" or is_text_column(column.astype(object))


def _match_categories(column: pd.Series, values: Sequence[str]) -> pd.Series:
    """Replace each cell that is not one of ``values`` with the value that is the same word or number, if any."""
    known_values = set(values)
    values_by_key: dict[str, list[str]] = {}
    for value in values:
        values_by_key.setdefault(get_word_key(value), []).append(value)
    codes, texts = factorize_as_text(column)
    numbers = pd.to_numeric(pd.Series(texts, dtype=object).str.replace(",", "."), errors="coerce")
    number_codes, number_texts = factorize_as_text(numbers)
    cells: list[str | None] = []
    for text, number_code in zip(texts, number_codes, strict=True):
        if text not in known_values:
            case_variants = values_by_key.get(get_word_key(text), [])
            if len(case_variants) == 1:
                text = case_variants[0]
            elif number_code >= 0 and number_texts[number_code] in known_values:
                text = number_texts[number_code]
        cells.append(text)
    return pd.Series([*cells, None], dtype=object).iloc[codes].set_axis(column.index)


def _is_postal_code(source: TableSource, index: int) -> bool:
    """Whether the column repeats five-digit codes, some with a leading zero as in 02134."""
    has_leading_zero = False
    for cell in source.get_preview_cells(index):
        if cell in MISSING_MARKERS:
            continue
        if len(cell) != 5 or not cell.isdecimal():
            return False
        has_leading_zero |= cell.startswith("0")
    return has_leading_zero and source.frame[index].nunique() <= min(MAX_CATEGORY_COUNT, len(source.frame) / 2)


def _infer_label_unit(parser: ColumnParser) -> str | None:
    """A column of labels is numeric only if each label is a different plain number: "7" and "007" stay text."""
    values = {quantity.value for quantity in parser.quantities.values() if not quantity.unit}
    if len(values) == len(parser.cells) - parser.cells.count(None):
        return ""
    return None


def _create_parser(source: TableSource, index: int, na_values: Sequence[Any]) -> ColumnParser:
    column = source.frame[index]
    if source.text is None:
        column = normalize_text(column, MISSING_MARKERS)  # DelimitedText does this while it reads
    column = column.rename(source.schema.names[index])
    return ColumnParser(column, source.schema.decimal or ".", na_values, source.schema.has_flags)


def _get_na_texts(na_values: Any) -> list[str]:
    """Return the strings in the normalized ``na_values``, for any column."""
    values = na_values or []
    if is_per_column(na_values):
        values = [value for _, column_values in na_values for value in column_values]
    return [value for value in values if isinstance(value, str)]


def _get_column_indices(source: TableSource) -> dict[str, int]:
    return {name: index for index, name in enumerate(source.schema.names) if name is not None}


def _get_named_frame(source: TableSource) -> pd.DataFrame:
    indices = [index for index, name in enumerate(source.schema.names) if name is not None]
    return source.frame[indices].set_axis([source.schema.names[index] for index in indices], axis=1).infer_objects()
