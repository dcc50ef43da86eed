"""Assign each column a role: numeric feature, categorical feature, or ignored."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from mltoolkit.data.columns import convert_to_numbers, find_column, is_mostly_numeric
from mltoolkit.data.counters import TIME_NAME, is_counter
from mltoolkit.utils.validation import check_choice, check_type

ROLES = ("number", "category", "ignore")
MAX_CATEGORY_COUNT = 1000
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key)|id[\W_].*|index|row|unnamed.*|no\.?|#|)|.*[a-z](Id|ID)")
ENTITY_NAME = re.compile(  # an id if the column is also a counter
    r"(?i)(patient|subject|participant|respondent|student|customer|client|user|employee|person|passenger|sample|"
    r"specimen|case|record|obs|observation|entry|item|invoice|ticket|serial|counter)([\W_]*(number|num|nr|no\.?|id))?"
)
GRID_NAME = re.compile(r"x|[Aa]ge")  # "X" is R's name for a column of row numbers
QUANTITY_NAME = re.compile(r"(?i)(?!.*(num|row|line|seq|order|rank|index|idx|\bno\b))[^\W\d_]{4}")  # such as "dose"
POSTAL_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(zip5?|plz|postleitzahl|cep|fips|postal|code[\W_]?postal|(zip|post|postal|pin)[\W_]?code))"
    r"|.*[a-z](Zip|(Zip|Post|Postal)[Cc]ode)"
)
DATE = re.compile(
    r"\d[-/.]\d+[-/.]\d|\d:\d\d|^\d{4}[-/]\d\d?$|^\d\d?[-/]\d{4}$|\d\W*[A-Za-z]{3,9}\W+\d\d|^[A-Za-z]{3,9}\W+\d"
)


def contains_dates(column: pd.Series) -> bool:
    """Whether ``column`` has a date or time type, or over 70% of its first 50 values parse as dates."""
    if column.dtype.kind in "Mm" or pd.api.types.infer_dtype(column) in ("date", "datetime", "time", "period"):
        return True
    if pd.api.types.is_numeric_dtype(column):
        return False
    cells = column.dropna().iloc[:50].astype(str)
    is_candidate = cells.map(lambda cell: bool(DATE.search(cell))).astype(bool)
    dates = pd.to_datetime(cells[is_candidate], format="mixed", errors="coerce", utc=True)
    return dates.count() > 0.7 * len(cells)


def _contains_postal_codes(column: pd.Series) -> bool:
    if not POSTAL_CODE_NAME.fullmatch(str(column.name)):
        return False
    numbers = pd.to_numeric(column, errors="coerce").dropna()
    return bool((numbers % 1 == 0).all() and numbers.max() >= 100)


def _contains_row_numbers(column: pd.Series) -> bool:
    """Whether ``column`` counts the rows from 0 or 1, or is a counter named after what it counts."""
    name = str(column.name)
    if ENTITY_NAME.fullmatch(name) and is_counter(column):
        return True
    if column.iloc[:10].dropna().tolist() not in (list(range(10)), list(range(1, 11))):
        return False
    if TIME_NAME.fullmatch(name) or GRID_NAME.fullmatch(name):
        return False
    if QUANTITY_NAME.match(name) and not ENTITY_NAME.fullmatch(name):
        return False
    return bool((np.diff(convert_to_numbers(column)) == 1).all())


def _infer_role(column: pd.Series, is_only_column: bool) -> tuple[str, str]:
    """Return the role, and the reason if it is "ignore". A table's only column is not tested for row numbers."""
    value_count = int(column.count())
    if value_count == 0:
        return "ignore", "empty"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category", ""
    if contains_dates(column):
        return "ignore", "dates"
    has_id_name = not is_only_column and ID_NAME.fullmatch(str(column.name))
    if has_id_name and value_count > 2 and column.nunique() > 0.9 * value_count:
        return "ignore", "row numbers or ids"
    if is_mostly_numeric(column) and not _contains_postal_codes(column):
        if not is_only_column and _contains_row_numbers(column):
            return "ignore", "row numbers"
        return "number", ""
    distinct_count = column.nunique()
    has_high_cardinality = distinct_count > MAX_CATEGORY_COUNT or distinct_count > max(20, value_count / 2)
    is_unique = distinct_count == value_count and value_count > 5
    if has_high_cardinality or (is_unique and not is_only_column):
        return "ignore", f"ids or free text: {distinct_count:,} distinct values"
    return "category", ""


def assign_roles(
    frame: pd.DataFrame, requested_roles: Mapping[str, str]
) -> tuple[pd.DataFrame, dict[str, tuple[str, str]]]:
    """Return the feature columns, and a (role, reason) pair for every column of ``frame``.

    In the result, "number" columns have a numeric dtype and "category" columns have a non-numeric one.
    """
    check_type("roles", requested_roles, Mapping, '{"zip": "category", "notes": "ignore"}')
    names = list(frame.columns)
    explicit_roles = {}
    for requested_name, role in requested_roles.items():
        name = find_column(names, requested_name, "roles")
        explicit_roles[name] = check_choice("A role", role, ROLES)

    roles = {}
    for name in names:
        if name in explicit_roles:
            roles[name] = (explicit_roles[name], "as asked")
        else:
            roles[name] = _infer_role(frame[name], is_only_column=len(names) == 1)

    features = {}
    for name, (role, _) in roles.items():
        if role != "ignore":
            features[name] = _convert_column(frame[name], role).array
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, (_, reason) in list(roles.items())[:8])
        raise ValueError(f'No column is usable as a feature ({reasons}). To keep one, pass roles={{name: "number"}}.')
    return pd.DataFrame(features, frame.index, copy=True), roles


def _convert_column(column: pd.Series, role: str) -> pd.Series:
    is_numeric = column.dtype.kind in "biuf"
    if role == "number" and not is_numeric:
        numbers = convert_to_numbers(column, f'pass roles={{{column.name!r}: "category"}}')
        return pd.Series(numbers, column.index)
    if role == "category" and is_numeric:
        return column.astype(object)
    return column
