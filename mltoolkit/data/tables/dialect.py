"""Find a table's separator, header and first row from the first lines of its file.

``csv.Sniffer`` fails on titles, decimal commas and runs of spaces, so each separator is tried with
``csv.reader`` and the one with the highest regularity score is selected.
"""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from mltoolkit.data.columns import normalize_column_name
from mltoolkit.data.number_parsing import EUROSTAT_MISSING, MISSING_MARKERS, is_number, parse_number

SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING_CELLS = frozenset(MISSING_MARKERS + EUROSTAT_MISSING)
Grid = Sequence[Sequence[str]]


def iter_records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Yield each row's stripped cells. The separator " " matches any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def get_modal_width(grid: Grid) -> int:
    """Return the most frequent cell count among the non-empty rows. A row with a single cell has half the weight."""
    row_counts = Counter(len(row) for row in grid if any(row))

    def get_sort_key(width: int) -> tuple[int, int]:
        weight = min(width, 2)
        return weight * row_counts[width], width

    return max(row_counts, key=get_sort_key, default=0)


def find_separator(lines: Sequence[str]) -> str:
    """Return the element of ``SEPARATORS`` that splits ``lines`` into the most regular table."""
    separator = max(SEPARATORS, key=partial(_score_separator, lines))
    if separator != ",":
        return separator
    # Decimal commas also split "1,5;Oslo;2;3,5" into regular columns, but the true separator yields more numbers.
    return max((",", "\t", ";", "|"), key=partial(_count_numeric_cells, lines[-20:]))


def _score_separator(lines: Sequence[str], separator: str) -> float:
    """score = (fraction of rows with the modal width) · (1 + fraction of numeric or missing cells)."""
    grid = [row for row in iter_records(lines, separator) if any(row)]
    if not grid:
        return 0.0
    width = get_modal_width(grid)
    regular_rows = [row for row in grid if len(row) == width]
    cells = list(itertools.chain.from_iterable(regular_rows))[-2000:]
    numeric_fraction = sum(cell in MISSING_CELLS or is_number(cell) for cell in cells) / len(cells)
    score = len(regular_rows) / len(grid) * (1 + numeric_fraction)
    if width == 1:
        score *= 0.3  # any separator that does not occur in the file yields one regular column
    return score


def _count_numeric_cells(lines: Sequence[str], separator: str) -> int:
    return sum(is_number(cell) for row in iter_records(lines, separator) for cell in row)


def _count_non_empty(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _has_names(row: Sequence[str], names: Sequence[str]) -> bool:
    """Whether ``row`` has one of ``names``. Names that are numbers also occur as data, so they count only together."""
    cells = set(map(normalize_column_name, row))
    keys = set(map(normalize_column_name, names))
    if any(not key.replace(".", "").isdecimal() for key in keys & cells):
        return True
    is_distinctive = any(len(key) > 3 for key in keys)
    return is_distinctive and keys <= cells


def _is_label_sequence(row: Sequence[str]) -> bool:
    """Whether the numbers in ``row`` are ordered years, or at least five equally spaced values such as wavelengths."""
    parsed_cells = [parse_number(cell, ".") for cell in row]
    numbers = [number for number in parsed_cells if number is not None]
    steps = {round(second - first, 6) for first, second in itertools.pairwise(numbers)}
    if not steps or min(steps) <= 0 <= max(steps):
        return False
    are_years = all(number.is_integer() and 1700 <= number <= 2200 for number in numbers)
    if are_years and (len(numbers) > 2 or max(map(abs, steps)) <= 10):
        return True
    return len(steps) == 1 and len(numbers) >= 5


def _is_numeric_header(row: Sequence[str], rows_below: Grid) -> bool:
    if not _is_label_sequence(row):
        return False
    return 10 * sum(map(_is_label_sequence, rows_below)) < len(rows_below)


def find_header(grid: Grid, expected_names: Sequence[str], has_header: bool | None) -> tuple[int | None, int]:
    """Return the index of the header row (None if there is none), and the index of the first data row.

    A row that contains ``expected_names`` takes precedence. ``has_header=None`` detects whether there is a header.
    """
    non_empty_rows = [row for row in grid if any(row)]
    body_rows = non_empty_rows[len(non_empty_rows) // 2 :]  # the second half has no title or header
    cell_counts = [_count_non_empty(row) for row in grid]
    median_cell_count = sorted(map(_count_non_empty, body_rows))[len(body_rows) // 2]
    candidate_indices = [index for index, count in enumerate(cell_counts) if count > median_cell_count / 2]

    if has_header is not False:
        named_indices = [index for index in candidate_indices[:30] if _has_names(grid[index], expected_names)]
        if named_indices:
            header_index = max(named_indices, key=lambda index: cell_counts[index])
            return header_index, header_index + 1

    numeric_columns = _find_numeric_columns(body_rows)
    data_index = _find_first_data_row(grid, numeric_columns, median_cell_count)
    if data_index is None:
        data_index = candidate_indices[0]

    min_width = get_modal_width(body_rows) - 1
    preceding_indices = [index for index in candidate_indices if index < data_index and len(grid[index]) >= min_width]
    if preceding_indices and has_header is not False:
        # Select the row with the most non-empty cells, and the last one in case of a tie.
        header_index = max(preceding_indices, key=lambda index: (min(median_cell_count, cell_counts[index]), index))
        return header_index, header_index + 1

    if has_header is None:
        has_header = _is_header(grid[data_index], grid[data_index + 1 :], numeric_columns)
    if has_header:
        return data_index, data_index + 1
    return None, data_index


def _find_numeric_columns(rows: Grid) -> list[int]:
    """Return the indices of the columns that have a number in over half of ``rows``."""
    number_counts = Counter(index for row in rows for index, cell in enumerate(row) if is_number(cell))
    return [index for index, count in number_counts.items() if count > len(rows) / 2]


def _find_first_data_row(grid: Grid, numeric_columns: list[int], median_cell_count: int) -> int | None:
    """Return the index of the first row in which at least half of the values in ``numeric_columns`` are numbers."""
    if not numeric_columns:
        return None
    min_cell_count = 1
    if median_cell_count > 2:
        min_cell_count = 2  # a single cell above a wider table is a title
    for row_index, row in enumerate(grid):
        if _count_non_empty(row) < min_cell_count or len(row) <= max(numeric_columns):
            continue
        cells = [row[index] for index in numeric_columns if row[index] not in MISSING_CELLS]
        number_count = sum(map(is_number, cells))
        if cells and number_count >= len(cells) / 2:
            return row_index
    return None


def _is_header(row: Sequence[str], rows_below: Grid, numeric_columns: list[int]) -> bool:
    """Whether the table's first row is a header: column indices, text that no other row has, or numeric labels."""
    cells = [cell for cell in row if cell]
    if len(cells) > 2 and cells == [str(index) for index in range(len(cells))]:
        return True
    if not numeric_columns and set(row).isdisjoint(itertools.chain.from_iterable(rows_below)):
        return True
    return _is_numeric_header(row, rows_below)
