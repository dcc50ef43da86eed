"""How a training file was parsed. It is saved with the model, and applied to the files given to ``predict``."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from mltoolkit.utils.validation import format_names


@dataclass
class TableSchema:
    """Every field is JSON data. The defaults describe a model that was not trained on a file."""

    separator: str | None = None
    decimal: str | None = None  # None if no cell showed it
    encoding: str | None = None  # only if it was passed as an argument
    sheet: str | None = None
    has_header: bool = True
    has_flags: bool = False  # Eurostat's ":" and flag letters
    names: list[str | None] = field(default_factory=list)  # in file order; None for an empty, unnamed column
    units: list[str | None] = field(default_factory=list)  # for each name: None for text, "" for plain numbers
    targets: list[str] = field(default_factory=list)
    na_values: list[Any] | None = None  # as normalize_na_values returns them

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON data. The keys are part of the file format."""
        return {
            "separator": self.separator,
            "decimal": self.decimal,
            "encoding": self.encoding,
            "sheet": self.sheet,
            "has_header": self.has_header,
            "has_flags": self.has_flags,
            "names": list(self.names),
            "units": list(self.units),
            "targets": list(self.targets),
            "na_values": self.na_values,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of ``to_dict``. Raise ValueError if a key is missing or unknown."""
        if invalid_keys := saved.keys() ^ cls().to_dict().keys():
            raise ValueError(f"table_schema has missing or unknown keys: {format_names(sorted(invalid_keys))}.")
        return cls(
            separator=saved["separator"],
            decimal=saved["decimal"],
            encoding=saved["encoding"],
            sheet=saved["sheet"],
            has_header=saved["has_header"],
            has_flags=saved["has_flags"],
            names=saved["names"],
            units=saved["units"],
            targets=saved["targets"],
            na_values=saved["na_values"],
        )

    def get_column_orders(self, features: Sequence[str]) -> list[Sequence[str | None]]:
        """Return the column sequences that a file without a header may have."""
        non_empty_names = [name for name in self.names if name is not None]
        return [
            self.names,
            [name for name in self.names if name not in self.targets],
            non_empty_names,
            [name for name in non_empty_names if name not in self.targets],
            features,
        ]

    def match_columns_by_index(self, frame: pd.DataFrame, features: Sequence[str]) -> list[str | None]:
        """Return the training file's name for each column of ``frame``, which was read without a header."""
        is_empty = frame.isna().all().tolist()
        orders = self.get_column_orders(features)
        for order in orders:
            if len(order) == len(is_empty) and all(name or empty for name, empty in zip(order, is_empty, strict=True)):
                return list(order)
        for order in orders[2:]:
            if len(order) == is_empty.count(False):
                return assign_column_names(order, is_empty)
        raise ValueError(
            f"it has {len(is_empty)} columns and no header with the training file's names. Expected "
            f"{len(orders[2])} columns as in the training file, or {len(orders[3])} without the target."
        )


def assign_column_names(names: Iterable[str | None], is_empty: Sequence[bool]) -> list[str | None]:
    """Assign ``names`` to the non-empty columns in order, and None to the empty columns."""
    column_names: list[str | None] = [None] * len(is_empty)
    non_empty_indices = [index for index, empty in enumerate(is_empty) if not empty]
    for index, name in zip(non_empty_indices, names, strict=False):
        column_names[index] = name
    return column_names
