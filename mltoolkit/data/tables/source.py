"""Open a table file of any supported format, and find its separator, header and decimal mark."""

import csv
import gzip
import itertools
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mltoolkit.data import number_parsing
from mltoolkit.data.file_contents import read_file_bytes
from mltoolkit.data.tables import dialect, typed_formats, workbooks
from mltoolkit.data.tables.delimited import PREVIEW_ROW_COUNT, DelimitedText, get_header_names, open_text
from mltoolkit.data.tables.schema import TableSchema, assign_column_names
from mltoolkit.utils.validation import check_choice


@dataclass
class FileOptions:
    """The arguments that override detection."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    encoding: str | None = None

    def check_unused(self, file_format: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name}={getattr(self, name)!r} does not apply to {file_format}. Remove it.")


@dataclass
class TableSource:
    """A table whose text cells are not yet parsed as numbers. The columns of ``frame`` are column indices."""

    frame: pd.DataFrame
    schema: TableSchema
    notes: list[str] = field(default_factory=list)
    text: DelimitedText | None = None  # None for formats that declare column types
    start: int = 0  # the index of the first data record
    header_cells: list[str] = field(default_factory=list)

    def get_preview_cells(self, index: int) -> list[str]:
        """Return the first unparsed cells of the column at ``index``. A typed column has them only if it is text."""
        if self.text is not None:
            return [row[index] for row in self.text.preview[self.start :] if index < len(row)]
        column = self.frame[index].iloc[:PREVIEW_ROW_COUNT]
        if not is_text_column(column):
            return []
        return column.dropna().str.strip().tolist()

    def restore_text(self, indices: list[int], literal_indices: Sequence[int] = ()) -> None:
        """Undo pandas' number parsing in the columns at ``indices``. In ``literal_indices``, restore "NA" too."""
        indices = [index for index in indices if pd.api.types.infer_dtype(self.frame[index]) not in ("string", "empty")]
        indices = sorted({*indices, *literal_indices})
        if self.text is None or not indices:
            return
        columns = self.text.read_text_columns(self.start, self.header_cells, indices).loc[self.frame.index]
        for index in indices:
            column = columns[index]
            if index not in literal_indices:
                column = column.mask(column.isin(number_parsing.MISSING_MARKERS))
            self.frame[index] = column


def is_text_column(column: pd.Series) -> bool:
    """Whether every value is a string. This is False for a categorical column."""
    return pd.api.types.infer_dtype(column) == "string"


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Convert the parsers' errors to a ValueError that names ``path``."""
    try:
        yield
    except (ValueError, csv.Error, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, KeyError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error


def open_table(
    path: Path,
    names: Sequence[str],
    options: FileOptions,
    training_schema: TableSchema,
    na_texts: Sequence[Any],
    known_values: Collection[str] = (),
) -> TableSource:
    """Read ``path``. ``names`` are expected in its header, and ``training_schema`` resolves ambiguous settings."""
    if options.decimal is not None:
        check_choice("decimal", options.decimal, (".", ","))
    content = read_file_bytes(path, memory_factor=4)
    if content.startswith(typed_formats.PARQUET_SIGNATURE) and content.endswith(typed_formats.PARQUET_SIGNATURE):
        options.check_unused("Parquet", "sep", "header", "sheet", "encoding")
        return _wrap_typed_table(typed_formats.read_parquet(content), options, training_schema)

    schema = TableSchema(encoding=options.encoding)
    decimal = options.decimal
    if content.startswith((workbooks.XLS_SIGNATURE, workbooks.XLSX_SIGNATURE)):
        options.check_unused("a workbook", "sep", "encoding")
        schema.sheet, rows = workbooks.read_sheet(content, options.sheet, training_schema.sheet)
        text_cells = (cell for row in rows[:PREVIEW_ROW_COUNT] for cell in row if isinstance(cell, str))
        decimal = decimal or number_parsing.find_decimal_mark(text_cells, ",", training_schema.decimal)
        text = DelimitedText(workbooks.format_as_csv(rows, decimal or "."), "utf-8", ",")
    else:
        options.check_unused("a text file", "sheet")
        encoding = options.encoding or _detect_encoding(content, training_schema.encoding)
        if typed_formats.ARFF_START.match(content):
            options.check_unused("ARFF", "sep", "header")
            frame = typed_formats.read_arff(open_text(content, encoding).read())
            return _wrap_typed_table(frame, options, training_schema)
        lines = list(itertools.islice(open_text(content, encoding), PREVIEW_ROW_COUNT))
        schema.separator = options.sep or _choose_separator(lines, names, training_schema)
        text = DelimitedText(content, encoding, schema.separator)

    has_header = options.header
    expected_names = names
    if not training_schema.has_header:
        expected_names = ()
        if has_header is None:
            first_row = text.preview[0]
            has_header = len(first_row) > 2 and first_row in training_schema.get_column_orders(names)
    grid = [_mask_na_texts(row, na_texts) for row in text.preview]
    header_index, start = dialect.find_header(grid, expected_names, has_header)
    if not dialect.get_modal_width(grid[start:]):
        raise ValueError("it has a header and no rows.")
    schema.decimal = decimal or number_parsing.find_decimal_mark(
        itertools.chain(*grid[start:]), text.separator, training_schema.decimal
    )
    return _read_records(text, schema, header_index, start, known_values)


def _mask_na_texts(row: list[str], na_texts: Sequence[Any]) -> list[str]:
    """Replace ``na_texts`` with a standard missing-value marker, which header detection recognizes."""
    masked_row = []
    for cell in row:
        if cell in na_texts:
            cell = "?"
        masked_row.append(cell)
    return masked_row


def _read_records(
    text: DelimitedText, schema: TableSchema, header_index: int | None, start: int, known_values: Collection[str]
) -> TableSource:
    header_cells = []
    preamble = text.preview[:start]
    if header_index is not None:
        header_cells = text.preview[header_index]
        preamble = text.preview[:header_index]
    frame, skip_reasons = text.read_rows(start, header_cells, schema.decimal or ".", known_values)
    schema.has_header = bool(header_cells)
    if header_cells:
        schema.names = get_header_names(header_cells, frame)
    else:
        index_names = map(str, range(frame.shape[1]))
        schema.names = assign_column_names(index_names, frame.isna().all().tolist())
    schema.has_flags = _has_eurostat_flags(header_cells, frame)

    notes = []
    preamble_line_count = sum(map(any, preamble))
    if preamble_line_count == 1:
        notes.append("1 line above the table")
    elif preamble_line_count > 1:
        notes.append(f"{preamble_line_count} lines above the table")
    notes.extend(f"row {row_number} ({reason})" for row_number, reason in skip_reasons.items())
    return TableSource(frame.copy(deep=False), schema, notes, text, start, header_cells)


def _has_eurostat_flags(header_cells: list[str], frame: pd.DataFrame) -> bool:
    if any(map(number_parsing.EUROSTAT_HEADER.search, header_cells)):
        return True
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    return bool(text_columns.isin(number_parsing.EUROSTAT_MISSING).any(axis=None))


def _wrap_typed_table(frame: pd.DataFrame, options: FileOptions, training_schema: TableSchema) -> TableSource:
    """Wrap a Parquet or ARFF table. The decimal mark applies to the numbers in its text columns."""
    if options.decimal is not None and not any(is_text_column(column) for _, column in frame.items()):
        options.check_unused("a file without text columns", "decimal")
    schema = TableSchema(names=list(frame.columns))
    source = TableSource(frame.set_axis(range(frame.shape[1]), axis=1), schema)
    text_cells = (cell for index in range(frame.shape[1]) for cell in source.get_preview_cells(index))
    schema.decimal = options.decimal or number_parsing.find_decimal_mark(text_cells, ",", training_schema.decimal)
    return source


def _choose_separator(lines: list[str], names: Sequence[str], training_schema: TableSchema) -> str:
    """Use the training separator if it yields the expected columns. Detection is unreliable on short files."""
    if training_schema.separator is not None:
        grid = list(dialect.iter_records(lines, training_schema.separator))
        if training_schema.has_header:
            is_match = any(set(names) <= set(row) for row in grid)
        else:
            is_match = dialect.get_modal_width(grid) in map(len, training_schema.get_column_orders(names))
        if is_match and (len(names) > 1 or dialect.get_modal_width(grid) > 1 or training_schema.decimal == ","):
            return training_schema.separator
    return dialect.find_separator(lines)


def _detect_encoding(content: bytes, training_encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(content, cp_isolation=["utf_8", "utf_16", training_encoding or "cp1252"], threshold=1.0).best()
    if match is None:
        raise ValueError('it is not UTF-8, UTF-16 or Windows-1252 text. Pass its encoding, as in encoding="cp1251".')
    return match.encoding
