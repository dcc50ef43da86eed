"""Read ARFF and Parquet files, which declare their columns' names and types."""

import io
import re

import pandas as pd

from mltoolkit.data.file_contents import check_decompressed_size, import_format_library
from mltoolkit.utils.byte_sizes import check_available_memory

PARQUET_SIGNATURE = b"PAR1"
ARFF_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|%[^\n]*\n)*+@relation\s", re.IGNORECASE)
ARFF_DATA_LINE = re.compile(r"^[ \t]*@data\b.*$", re.IGNORECASE | re.MULTILINE)
ARFF_TEXT_ATTRIBUTE = re.compile(
    r"""^(@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(?:string|date)\b.*$""", re.IGNORECASE | re.MULTILINE
)
TEXT_PLACEHOLDER = "__text__"


def read_parquet(content: bytes) -> pd.DataFrame:
    """Return the table, indexed by row number from 1. A named pandas index becomes a column."""
    arrow = import_format_library("pyarrow")
    file = import_format_library("pyarrow.parquet").ParquetFile(arrow.BufferReader(content))
    byte_count = 8 * file.metadata.num_rows * file.metadata.num_columns
    if byte_count > 100 * len(content):
        check_decompressed_size(byte_count)
    check_available_memory(3 * byte_count, "Reading the Parquet file")
    for field in file.schema_arrow:
        if arrow.types.is_nested(field.type):
            raise ValueError(f"column {field.name!r} has the nested type {field.type}. Flatten or drop it.")
    frame: pd.DataFrame = file.read().to_pandas()
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    frame.index += 1
    return frame


def read_arff(text: str) -> pd.DataFrame:
    """Return the table, indexed by row number from 1. Nominal attributes become categorical columns.

    SciPy parses the header. Its data parser rejects string attributes and non-ASCII values, and takes the quoting
    of all rows from the first, so pandas parses the data section, which is CSV.
    """
    arff = import_format_library("scipy.io.arff")
    sections = ARFF_DATA_LINE.split("\n".join(line.strip() for line in text.splitlines()), maxsplit=1)
    if len(sections) < 2:
        raise ValueError("it is an ARFF file without a @data line.")
    header, data = sections
    if re.search(r"^\{", data, re.MULTILINE):
        raise ValueError("it is a sparse ARFF file. Save it in the dense ARFF format or as CSV.")
    header = ARFF_TEXT_ATTRIBUTE.sub(rf"\1{{{TEXT_PLACEHOLDER}}}", header)
    try:
        metadata = arff.loadarff(io.StringIO(f"{header}@data\n"))[1]
    except (arff.ArffError, NotImplementedError, StopIteration) as error:
        raise ValueError(f"its ARFF header is invalid: {error}") from error

    quote = "'"
    if re.search(r'(^|,) *"', data, re.MULTILINE):
        quote = '"'
    frame = pd.read_csv(
        io.StringIO(data),
        header=None,
        dtype=str,
        quotechar=quote,
        escapechar="\\",
        comment="%",
        skipinitialspace=True,
        na_filter=False,
    )
    frame.index += 1
    if frame.shape[1] != len(metadata.names()):
        raise ValueError(f"it declares {len(metadata.names())} attributes, but its rows have {frame.shape[1]} cells.")
    columns = {}
    for index, name in enumerate(metadata.names()):
        attribute_type, values = metadata[name]
        columns[name.strip("'\"")] = _convert_attribute(frame[index].rename(name), attribute_type, values)
    return pd.DataFrame(columns)


def _convert_attribute(cells: pd.Series, attribute_type: str, values: tuple[str, ...] | None) -> pd.Series:
    cells = cells.str.strip()
    cells = cells.mask(cells == "?")
    if values == (TEXT_PLACEHOLDER,):
        return cells
    if attribute_type == "nominal":
        converted = cells.mask(cells == "").astype("category")
    else:
        converted = pd.to_numeric(cells, errors="coerce")
    invalid = cells[converted.isna() & cells.notna()]
    if len(invalid):
        raise ValueError(
            f"attribute {cells.name!r} is {attribute_type}, but data row {invalid.index[0]} has {invalid.iloc[0]!r}. "
            "Write a missing value as ?."
        )
    return converted
