"""Split delimited text into a header and rows. Cells that pandas cannot parse as numbers stay text."""

import io
import itertools
import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from mltoolkit.data import number_parsing
from mltoolkit.data.tables import dialect
from mltoolkit.utils.byte_sizes import check_available_memory

PREVIEW_ROW_COUNT = 300
SUMMARY_LABEL = re.compile(r"(grand |sub)?(totals?|sum|average|mean)\b.{0,12}", re.IGNORECASE)


def open_text(content: bytes, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content.removeprefix(b"\xef\xbb\xbf")), encoding)


class DelimitedText:
    """The records of a text file. ``preview`` holds the first ``PREVIEW_ROW_COUNT`` of them."""

    def __init__(self, content: bytes, encoding: str, separator: str) -> None:
        self.content = content
        self.encoding = encoding
        self.separator = separator
        records = dialect.iter_records(open_text(content, encoding), separator)
        self.preview = list(itertools.islice(records, PREVIEW_ROW_COUNT))
        if not any(map(any, self.preview)):
            raise ValueError("it is empty.")

    def read_rows(
        self, start: int, header_cells: list[str], decimal: str, known_values: Collection[str]
    ) -> tuple[pd.DataFrame, dict[int, str]]:
        """Return the rows from index ``start``, and the reason for each skipped row.

        The frame's columns are column indices, and its index holds row numbers from 1.
        A row that starts with one of ``known_values`` is data, even if it resembles a note.
        """
        width = dialect.get_modal_width(self.preview[start:])
        try:
            frame = self._read_csv(start, header_cells, decimal=decimal, na_values=number_parsing.MISSING_MARKERS)
        except pd.errors.ParserError:
            self._check_row_widths(start, width, {})
            raise
        for index in frame.select_dtypes(exclude=["number", "bool"]):
            frame[index] = normalize_text(frame[index], number_parsing.MISSING_MARKERS)
        frame = frame.dropna(how="all")
        skip_reasons = _find_non_data_rows(frame, header_cells, known_values)
        if skip_reasons:
            frame = frame.drop(index=list(skip_reasons))
        if frame.shape[1] > width or frame[width - 1].isna().any():  # pandas pads short rows without an error
            self._check_row_widths(start, width, skip_reasons)
        return frame.iloc[:, :width], skip_reasons

    def read_text_columns(self, start: int, header_cells: list[str], indices: list[int]) -> pd.DataFrame:
        """Return the columns at ``indices`` as text, so that "007" stays "007". Only empty cells are missing."""
        frame = self._read_csv(start, header_cells, dtype=dict.fromkeys(indices, str), na_values=[""])
        return pd.DataFrame({index: normalize_text(frame[index], [""]) for index in indices})

    def _read_csv(self, start: int, header_cells: list[str], **options: Any) -> pd.DataFrame:
        column_count = max(len(header_cells), *map(len, self.preview[start:]))
        check_available_memory(16 * column_count * self.content.count(b"\n"), f"A table of {column_count:,} columns")
        text = open_text(self.content, self.encoding)
        for _ in itertools.islice(dialect.iter_records(text, self.separator), start):
            pass
        separator = self.separator
        if separator == " ":
            separator = r"\s+"
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # mixed types are parsed later
            frame: pd.DataFrame = pd.read_csv(
                text,
                sep=separator,
                header=None,
                names=range(column_count),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )
        frame.index += start + 1
        return frame

    def _check_row_widths(self, start: int, width: int, skip_reasons: dict[int, str]) -> None:
        rows = dialect.iter_records(open_text(self.content, self.encoding), self.separator)
        mismatches = []
        for row_number, row in enumerate(rows, 1):
            if row_number <= start or row_number in skip_reasons or not any(row):
                continue
            if len(row) < width or any(row[width:]):
                mismatches.append(f"line {row_number} has {len(row)}")
            if len(mismatches) == 3:
                break
        if mismatches:
            raise ValueError(
                f"its rows differ in length: most have {width} cells, but {', '.join(mismatches)}. Write each record "
                "on one line, with a cell for every column, and quote any cell that contains the separator."
            )


def get_header_names(header_cells: list[str], frame: pd.DataFrame) -> list[str | None]:
    """Return a name for each column of ``frame``, or None for a column with neither a header cell nor values."""
    width = frame.shape[1]
    if len(header_cells) == width - 1 and frame.iloc[:, -1].notna().any() and frame.iloc[:, 0].is_unique:
        header_cells = ["", *header_cells]  # R writes no header cell for its row names
    if any(header_cells[width:]) or frame.iloc[:, len(header_cells) :].notna().any(axis=None):
        raise ValueError(f"its header has {len(header_cells)} cells and its rows {width}. Give every column one name.")
    names: list[str | None] = []
    for index, cell in itertools.zip_longest(range(width), header_cells[:width], fillvalue=""):
        name = " ".join(cell.split()) or f"Unnamed: {index}"
        if name.startswith("Unnamed: ") and frame[index].isna().all():
            names.append(None)
        else:
            names.append(name)
    return names


def normalize_text(column: pd.Series, missing_values: Sequence[str]) -> pd.Series:
    """Collapse the whitespace in each text cell, and replace ``missing_values`` with None."""
    codes, distinct = pd.factorize(column)
    cells = []
    for cell in distinct.tolist():
        if isinstance(cell, str):
            cell = " ".join(cell.replace("\0", "").split())
        if cell in missing_values:
            cell = None
        cells.append(cell)
    return pd.Series([*cells, None], dtype=object).iloc[codes].set_axis(column.index)


def _find_non_data_rows(frame: pd.DataFrame, header_cells: list[str], known_values: Collection[str]) -> dict[int, str]:
    """Map the row numbers of repeated headers, and of notes or totals below the table, to a description."""
    skip_reasons = {}
    named_indices = [index for index, cell in enumerate(header_cells) if cell][:3]
    if named_indices:
        is_header = frame[named_indices].eq([header_cells[index] for index in named_indices]).all(axis=1)
        skip_reasons = dict.fromkeys(frame.index[is_header], "a repeated header")
    for row_number in reversed(frame.index[-10:]):
        cells = frame.loc[row_number].dropna()
        first_cell = cells.iloc[0]
        if not isinstance(first_cell, str) or number_parsing.is_number(first_cell):
            break
        if first_cell in known_values or (frame[cells.index[0]] == first_cell).sum() > 1:
            break
        if len(cells) == 1 and frame.shape[1] > 1 and (" " in first_cell or frame.shape[1] > 2):
            skip_reasons[row_number] = "a note below the table"
        elif SUMMARY_LABEL.fullmatch(first_cell):
            skip_reasons[row_number] = "a summary of the rows above"
        else:
            break
    return skip_reasons
