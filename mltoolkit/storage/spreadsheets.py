"""CSV export that prevents formula injection in spreadsheets."""

from typing import Any

import pandas as pd

FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def format_csv(table: pd.DataFrame) -> str:
    escaped = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = table[name].map(_escape_formula)
    return escaped.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")
