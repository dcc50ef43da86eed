"""Parse a column of text cells as numbers that share one unit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data import number_parsing
from mltoolkit.data.columns import is_numeric_majority

MIN_DISTINCT_WITH_SUFFIX = 9  # fewer distinct cells, such as 2B and 4B, are categories
MAX_DECIMAL_PROBE_CELLS = 200
SCALE_SUFFIXES = frozenset(("%", "k", "K", "M", "B", "bn", "mn", "mln", "Mio", "Mrd", "L", "Cr"))
MEASUREMENT_UNITS = frozenset(
    ("mm", "cm", "m", "km", "in", "ft", "mi", "mg", "g", "kg", "t", "oz", "lb", "lbs", "ml", "l", "ms", "s", "min", "h")
) | frozenset(("m²", "sqft", "°C", "°F", "W", "kW", "KB", "MB", "GB", "TB"))


@dataclass
class Quantity:
    """A cell that holds a number."""

    value: float
    unit: str  # "" for a plain number
    cell: Any


class ColumnParser:
    """The distinct cells of one column, each parsed once.

    ``na_values`` are masked as text and as numbers. ``has_flags`` enables Eurostat's notation.
    """

    def __init__(self, column: pd.Series, decimal: str, na_values: Sequence[Any], has_flags: bool) -> None:
        self.column = column
        self.decimal = decimal
        self.codes, distinct_cells = pd.factorize(column)
        self.counts = np.bincount(self.codes[self.codes >= 0], minlength=len(distinct_cells))
        self.cells: list[Any] = distinct_cells.tolist()
        self.quantities: dict[int, Quantity] = {}
        for index, cell in enumerate(self.cells):
            value = cell
            unit = ""
            if isinstance(cell, str):
                text = cell
                if has_flags:
                    text = number_parsing.remove_flags(cell)
                value, unit = number_parsing.parse_quantity(text, decimal)
                if has_flags and text == ":":
                    self.cells[index] = None
            if cell in na_values or value in na_values:
                self.cells[index] = None
            elif value is not None:
                self.quantities[index] = Quantity(value, unit, cell)

    def get_text(self) -> pd.Series:
        return self._build_column(self.cells)

    def get_numbers(self, unit: str) -> pd.Series:
        """Return the column as numbers. Words, and numbers with a suffix other than ``unit``, stay text."""
        cells = list(self.cells)
        for index in self._select_quantities(unit):
            cells[index] = self.quantities[index].value
        return self._build_column(cells).infer_objects()

    def infer_unit(self) -> str | None:
        """Return the unit, "" for plain numbers, or None for text. Raise ValueError if the units conflict."""
        cell_counts = {
            index: self.counts[index]
            for index, cell in enumerate(self.cells)
            if cell is not None and cell not in number_parsing.NUMERIC_MISSING_MARKERS
        }
        unit_counts = Counter(quantity.unit for quantity in self.quantities.values() if quantity.unit)
        suffixes = set(unit_counts) - number_parsing.SYMBOLS
        if len(cell_counts) < MIN_DISTINCT_WITH_SUFFIX:
            suffixes.clear()
        elif not suffixes <= SCALE_SUFFIXES | MEASUREMENT_UNITS:
            suffixes = {suffix for suffix in suffixes if 2 * unit_counts[suffix] > len(cell_counts)}
        indices = self._select_quantities(*suffixes)
        number_count = self.counts[indices].sum()
        word_count = sum(cell_counts.values()) - number_count
        if not is_numeric_majority(number_count, word_count, len(cell_counts) - len(indices)):
            self._check_decimal_mark()
            return None
        candidate_units = sorted(set(unit_counts) & (suffixes | number_parsing.SYMBOLS))
        unit = max(candidate_units, key=unit_counts.__getitem__, default="")
        if unit:
            self._check_single_unit([self.quantities[index] for index in indices], unit)
        return unit

    def check_unit(self, unit: str) -> None:
        """Raise ValueError if a cell is not in ``unit``, the unit of the training file's column."""
        for quantity in self.quantities.values():
            if quantity.unit == unit or (not unit and quantity.unit in number_parsing.CURRENCIES):
                continue
            if quantity.unit or (unit in SCALE_SUFFIXES and quantity.value != 0):
                expected = "plain numbers"
                if unit:
                    expected = f"the unit {unit!r}"
                raise ValueError(
                    f"column {self.column.name!r} has {quantity.cell!r}, but the training file had {expected} there. "
                    f"Convert the column to {expected}."
                )

    def _check_decimal_mark(self) -> None:
        """Raise ValueError if this text column holds quantities that are written with the other decimal mark."""
        other_mark = {".": ",", ",": "."}[self.decimal]
        cells = [cell for cell in self.cells[:MAX_DECIMAL_PROBE_CELLS] if isinstance(cell, str)]
        units = number_parsing.SYMBOLS | MEASUREMENT_UNITS
        matches = []
        for cell in cells:
            value, unit = number_parsing.parse_quantity(cell, other_mark)
            if value is not None and unit in units and other_mark in cell:
                matches.append(cell)
        if len(cells) >= MIN_DISTINCT_WITH_SUFFIX and 2 * len(matches) > len(cells):
            name = self.column.name
            raise ValueError(
                f"column {name!r} has the decimal mark {other_mark!r}, as in {matches[0]!r}, but the file is read with "
                f'{self.decimal!r}. Use one mark in every column, or pass roles={{{name!r}: "ignore"}}.'
            )

    def _check_single_unit(self, quantities: list[Quantity], unit: str) -> None:
        """A plain number is taken to be in ``unit`` if it is within a factor of 10 of the cells that have it."""
        with_unit = [quantity for quantity in quantities if quantity.unit == unit]
        magnitudes = np.abs([quantity.value for quantity in with_unit])
        minimum = magnitudes.min() / 10
        maximum = magnitudes.max() * 10
        for quantity in quantities:
            if quantity.unit == unit:
                continue
            if not quantity.unit:
                if quantity.value == 0 or unit in number_parsing.CURRENCIES:
                    continue
                is_in_range = minimum <= abs(quantity.value) <= maximum
                if is_in_range and unit not in SCALE_SUFFIXES and 2 * len(with_unit) > len(quantities):
                    continue
            name = self.column.name
            raise ValueError(
                f"column {name!r} mixes units: {with_unit[0].cell!r} and {quantity.cell!r}. Write every cell in one "
                f'unit, list codes for missing cells in na_values=, or pass roles={{{name!r}: "category"}} or "ignore".'
            )

    def _select_quantities(self, *suffixes: str) -> list[int]:
        units = {"", *number_parsing.SYMBOLS, *suffixes}
        return [index for index, quantity in self.quantities.items() if quantity.unit in units]

    def _build_column(self, cells: list[Any]) -> pd.Series:
        return pd.Series([*cells, None], dtype=object).iloc[self.codes].set_axis(self.column.index)
