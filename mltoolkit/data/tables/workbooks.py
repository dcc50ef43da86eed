"""Convert one sheet of an Excel workbook to CSV, which is then parsed like any other table."""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from mltoolkit.data.file_contents import check_decompressed_size, import_format_library
from mltoolkit.utils.validation import check_choice, format_names

XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
XLSX_SIGNATURE = b"PK\3\4"
MAX_EMPTY_CELLS = 10**7  # in the rectangle from A1 to the last value, if under 5% of it has values
MAX_SCANNED_CELLS = 2 * 10**8  # includes empty cells that have only formatting
ERROR_VALUES = frozenset(("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"))

Sheet = list[Sequence[Any]]


def read_sheet(content: bytes, sheet: str | int | None, default_sheet: str | None) -> tuple[str, Sheet]:
    """Return the name and rows of ``sheet``. Without it, take the only table, or else ``default_sheet``."""
    if content.startswith(XLS_SIGNATURE):
        return _select_sheet(_open_xls(content), sheet, default_sheet)

    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_decompressed_size(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
        sheets = {}
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # otherwise every row is padded to the sheet's declared width
            sheets[worksheet.title] = worksheet.iter_rows(values_only=True)
        return _select_sheet(sheets, sheet, default_sheet)


def format_as_csv(rows: Sheet, decimal: str) -> bytes:
    """Write ``rows`` as UTF-8 CSV, with ``decimal`` as the decimal mark of numeric cells."""

    def format_cell(cell: Any) -> Any:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        if cell in ERROR_VALUES:
            return None
        return cell

    width = max(map(len, rows), default=0)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in rows:
        padding = [None] * (width - len(row))
        writer.writerow([*map(format_cell, row), *padding])
    return output.getvalue().encode()


def _open_xls(content: bytes) -> dict[str, Any]:
    xlrd = import_format_library("xlrd")
    try:
        workbook = xlrd.open_workbook(file_contents=content, ragged_rows=True, logfile=io.StringIO())
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, IndexError) as error:
        raise ValueError(f"it is an encrypted or corrupt workbook ({error}). Save it as .xlsx or CSV.") from error

    def convert_cell(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_ERROR or cell.value == "":
            return None
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, workbook.datemode)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        return cell.value

    return {sheet.name: (list(map(convert_cell, row)) for row in sheet.get_rows()) for sheet in workbook.sheets()}


def _select_sheet(sheets: dict[str, Any], sheet: str | int | None, default_sheet: str | None) -> tuple[str, Sheet]:
    if sheet is not None:
        names_by_index: dict[Any, str] = dict(enumerate(sheets))
        name = check_choice("sheet", names_by_index.get(sheet, sheet), sheets)
        return name, _collect_rows(name, sheets[name])
    rows_by_name = {name: _collect_rows(name, rows) for name, rows in sheets.items()}
    table_names = [name for name, rows in rows_by_name.items() if len(rows) > 1 and max(map(len, rows)) > 1]
    if default_sheet in table_names:
        table_names = [default_sheet]
    if len(table_names) > 1:
        raise ValueError(f"it has the sheets {format_names(table_names)}. Choose one, as in sheet={table_names[0]!r}.")
    name = (table_names or list(sheets))[0]
    return name, rows_by_name[name]


def _collect_rows(name: str, rows: Iterable[Sequence[Any]]) -> Sheet:
    """Return ``rows`` without trailing empty cells and rows. Raise ValueError if the sheet is huge and sparse."""
    collected_rows: Sheet = []
    width = 0
    value_count = 0
    scanned_count = 0
    for row_number, row in enumerate(rows, 1):
        scanned_count += len(row) + 1
        if scanned_count > MAX_SCANNED_CELLS:
            raise ValueError(f"sheet {name!r} spans more than {MAX_SCANNED_CELLS:,} cells. Save the table as CSV.")
        row_value_count = len(row) - row.count(None)
        if not row_value_count:
            continue
        row = list(row)
        while row[-1] is None:
            row.pop()
        width = max(width, len(row))
        value_count += row_value_count
        if row_number * width - value_count > max(MAX_EMPTY_CELLS, 19 * value_count):
            raise ValueError(
                f"sheet {name!r} extends to row {row_number:,} and column {width:,}, but has only {value_count:,} "
                "values up to there. Delete the cells outside the table."
            )
        collected_rows.extend([()] * (row_number - 1 - len(collected_rows)))
        collected_rows.append(row)
    return collected_rows
