"""Parse formatted numbers, units and missing-value markers in table cells."""

import re
import unicodedata
from collections.abc import Iterable

MISSING_MARKERS = ("", "?", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")
NUMERIC_MISSING_MARKERS = ("-", "--", "–", "—", ".", ":", "None", "none")  # only in numeric columns

CURRENCIES = frozenset("$€£¥")
SYMBOLS = CURRENCIES | {"%"}
EUROSTAT_MISSING = (":", ": c", ": u", ": z", ": m", ": n")
EUROSTAT_HEADER = re.compile(r"\w\\(time|geo)", re.IGNORECASE)  # as in "unit,geo\TIME_PERIOD"

_FLAGGED_VALUE = re.compile(r"(:|-?[\d.,]*\d) [bcdefimnprsuz]{1,4}")
_NUMBER_AFFIXES = re.compile(r"[$€£¥%()+]|^'")  # around the digits
_UNIT = re.compile(r"([$€£¥]?[-\d.,]*\d) ?([^\W\d_]{1,5}[²³]?|°[CF]?)")
_GROUP_SEPARATOR = "[ '’\u00a0\u202f\u2009]"


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped_integer = rf"[1-9]\d{{0,2}}((\{thousands}|{_GROUP_SEPARATOR})\d{{3}})+"
    mantissa = rf"({grouped_integer}|\d+)(\{decimal}\d*)?|\{decimal}\d+"
    return re.compile(rf"-?({mantissa})([eE]-?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {
    ".": _compile_number_pattern(decimal=".", thousands=","),
    ",": _compile_number_pattern(decimal=",", thousands="."),
}


def parse_number(text: str, decimal: str) -> float | None:
    """``"1.234,5 €"`` → 1234.5 and ``"(12%)"`` → −0.12. Return None if ``text`` is not a number with ``decimal``."""
    if text.rstrip().endswith("+"):  # "3+" is a category
        return None
    normalized = unicodedata.normalize("NFKC", text).replace("−", "-")
    digits = _NUMBER_AFFIXES.sub("", normalized).strip()
    if digits.endswith("-"):
        digits = f"-{digits[:-1]}"
    if not _NUMBER_PATTERNS[decimal].fullmatch(digits):
        return None
    ungrouped_digits = re.sub(rf"[^\deE{decimal}-]", "", digits)
    value = float(ungrouped_digits.replace(",", "."))
    if text.lstrip().startswith("("):  # accounting notation for a negative number
        value = -value
    if "%" in text:
        value /= 100
    return value


def parse_quantity(text: str, decimal: str) -> tuple[float | None, str]:
    """``"39.1 mm"`` → (39.1, "mm"), ``"12%"`` → (0.12, "%") and ``"7"`` → (7.0, ""). The value is None for a word."""
    if match := _UNIT.fullmatch(text):
        return parse_number(match[1], decimal), match[2]
    symbol = min(SYMBOLS.intersection(text), default="")
    return parse_number(text, decimal), symbol


def remove_flags(text: str) -> str:
    """Remove Eurostat's flag letters: ``"12.3 p"`` → "12.3" and ``": c"`` → ":"."""
    if match := _FLAGGED_VALUE.fullmatch(text):
        return match[1]
    return text


def is_number(text: str) -> bool:
    return any(parse_number(remove_flags(text), mark) is not None for mark in ".,")


def find_decimal_mark(cells: Iterable[str], separator: str, default: str | None) -> str | None:
    """Return the mark that more cells require, or else ``default``. A cell such as 1,234 is valid with both."""
    votes = {".": 0, ",": 0}
    ambiguous_cell = ""
    for cell in cells:
        if "." in cell or "," in cell:
            point_value = parse_quantity(cell, ".")[0]
            comma_value = parse_quantity(cell, ",")[0]
            if point_value is None and comma_value is not None:
                votes[","] += 1
            elif comma_value is None and point_value is not None:
                votes["."] += 1
            elif point_value != comma_value and "," not in ambiguous_cell:
                ambiguous_cell = cell
    if default and default in ambiguous_cell:
        return default
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    if default or not (ambiguous_cell or votes["."]):
        return default
    may_use_decimal_comma = separator == ";" or (separator != "," and "," in ambiguous_cell)
    if not votes["."] and may_use_decimal_comma:
        raise ValueError(
            f"{ambiguous_cell!r} is ambiguous: it has either a thousands separator or a decimal mark. "
            'Pass decimal="," or decimal=".".'
        )
    return "."
